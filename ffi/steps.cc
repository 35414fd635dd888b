#include "ffi/steps.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <string>

#include "ffi/error.h"
#include "ffi/kernel_table.h"

namespace dotopt {
namespace {

LaunchError Malformed(const std::string& problem) {
  return LaunchError("malformed step list: " + problem);
}

std::string_view KernelId(std::string_view ids, size_t index) {
  for (size_t skipped = 0; skipped < index && !ids.empty(); ++skipped) {
    ids.remove_prefix(std::min(ids.find(' '), ids.size() - 1) + 1);
  }
  if (ids.empty()) throw Malformed("there is no kernel " + std::to_string(index));
  return ids.substr(0, ids.find(' '));
}

class WordReader {
 public:
  explicit WordReader(std::span<const int64_t> words) : words_(words) {}

  bool done() const { return words_.empty(); }

  std::span<const int64_t> Take(size_t count) {
    if (count > words_.size()) throw Malformed("it ends early");
    std::span<const int64_t> taken = words_.first(count);
    words_ = words_.subspan(count);
    return taken;
  }

  template <typename Unsigned>
  Unsigned Next(const char* field, Unsigned min = 0,
                Unsigned max = std::numeric_limits<Unsigned>::max()) {
    int64_t word = Take(1)[0];
    if (word < 0 || static_cast<uint64_t>(word) < min || static_cast<uint64_t>(word) > max) {
      throw Malformed(std::string(field) + " cannot be " + std::to_string(word));
    }
    return static_cast<Unsigned>(word);
  }

  template <typename Kind>
  Kind NextKind() {
    return static_cast<Kind>(Take(1)[0]);
  }

  Dim3 NextDim3(const char* field) {
    return {Next<uint32_t>(field, 1), Next<uint32_t>(field, 1), Next<uint32_t>(field, 1)};
  }

 private:
  std::span<const int64_t> words_;
};

// The values of one launch's arguments. It is large, so it is left uninitialised.
class ArgumentPack {
 public:
  ArgumentPack() { pointers_[0] = nullptr; }

  template <typename T>
  T* Append(size_t count) {
    size_t start = (used_bytes_ + alignof(T) - 1) / alignof(T) * alignof(T);
    if (count_ == kMaxArguments || count > (kMaxBytes - start) / sizeof(T)) {
      throw Malformed("the arguments are too many or too large");
    }
    used_bytes_ = start + count * sizeof(T);
    pointers_[count_++] = bytes_ + start;
    pointers_[count_] = nullptr;
    return reinterpret_cast<T*>(bytes_ + start);
  }

  void** pointers() { return pointers_; }

 private:
  static constexpr size_t kMaxBytes = 32768;  // No GPU takes more.
  static constexpr size_t kMaxArguments = 512;

  alignas(TensorMap) std::byte bytes_[kMaxBytes];
  void* pointers_[kMaxArguments + 1];
  size_t used_bytes_ = 0;
  size_t count_ = 0;
};

class StepIssuer {
 public:
  StepIssuer(std::span<const int64_t> steps, std::string_view kernel_ids, const Buffers& buffers,
             const Driver& driver, Stream stream, Context context)
      : words_(steps),
        kernel_ids_(kernel_ids),
        buffers_(buffers),
        driver_(driver),
        stream_(stream),
        context_(context) {}

  void IssueAll() {
    for (size_t step = 0; !words_.done(); ++step) {
      try {
        IssueStep();
      } catch (const LaunchError& error) {
        throw LaunchError("step " + std::to_string(step) + ": " + error.what());
      }
    }
  }

 private:
  void IssueStep() {
    switch (words_.NextKind<StepKind>()) {
      case StepKind::kLaunch:
        return IssueLaunch();
      case StepKind::kMemset:
        return IssueMemset();
    }
    throw Malformed("unknown kind of step");
  }

  void IssueLaunch() {
    std::string_view id = KernelId(kernel_ids_, words_.Next<size_t>("kernel"));
    try {
      Kernel* kernel = KernelTable::Global().Find(id);
      if (!kernel) {
        throw LaunchError("its code (" + std::string(id) +
                          ") is not in this process, and no call of the program carries it; "
                          "compile the program again");
      }
      LaunchShape shape{.grid = words_.NextDim3("grid"),
                        .block = words_.NextDim3("block"),
                        .cluster = words_.NextDim3("cluster"),
                        .shared_bytes = words_.Next<uint32_t>("shared_bytes"),
                        .dependent = words_.Next<bool>("dependent")};
      ArgumentPack arguments;
      for (size_t left = words_.Next<size_t>("the argument count"); left > 0; --left) {
        ReadArgument(arguments);
      }
      driver_.Launch(kernel->FunctionIn(context_, driver_), shape, arguments.pointers(), stream_);
      kernel->CountLaunch();
    } catch (const LaunchError& error) {
      throw LaunchError("kernel " + std::string(KernelName(id)) + ": " + error.what());
    }
  }

  void IssueMemset() {
    std::span<std::byte> memory = ReadAddress();
    size_t size = words_.Next<size_t>("a memset's size", 0, memory.size());
    uint8_t value = words_.Next<uint8_t>("a memset's value");
    if (size > 0) driver_.Memset(memory.data(), value, size, stream_);
  }

  void ReadArgument(ArgumentPack& arguments) {
    switch (words_.NextKind<ArgumentKind>()) {
      case ArgumentKind::kPointers: {
        size_t count = words_.Next<size_t>("the pointer count", 1);
        std::generate_n(arguments.Append<void*>(count), count,
                        [&] { return ReadAddress().data(); });
        return;
      }
      case ArgumentKind::kScalar: {
        size_t size = words_.Next<size_t>("a scalar's size", 1);
        std::span<const int64_t> value = words_.Take((size + 7) / 8);
        std::ranges::copy(value, arguments.Append<int64_t>(value.size()));
        return;
      }
      case ArgumentKind::kTensorMap:
        return driver_.EncodeTensorMap(ReadTensorMapLayout(), arguments.Append<TensorMap>(1));
    }
    throw Malformed("unknown kind of argument");
  }

  TensorMapLayout ReadTensorMapLayout() {
    std::span<std::byte> memory = ReadAddress();
    TensorMapLayout layout{};
    layout.address = memory.data();
    layout.element_bytes = words_.Next<uint32_t>("element_bytes");
    layout.swizzle_bytes = words_.Next<uint32_t>("swizzle_bytes");
    layout.l2_promotion_bytes = words_.Next<uint32_t>("l2_promotion_bytes");
    layout.rank = words_.Next<uint32_t>("a tensor map's rank", 1, TensorMapLayout::kMaxRank);
    std::generate_n(layout.shape.begin(), layout.rank, [&] {
      return words_.Next<uint64_t>("a tensor map's extent", 1, uint64_t{1} << 32);
    });
    std::generate_n(layout.byte_strides.begin(), layout.rank - 1,
                    [&] { return words_.Next<uint64_t>("a tensor map's stride"); });
    std::generate_n(layout.box.begin(), layout.rank,
                    [&] { return words_.Next<uint32_t>("a tensor map's box"); });

    __uint128_t reach = __uint128_t{layout.shape[0]} * layout.element_bytes;
    for (uint32_t axis = 1; axis < layout.rank; ++axis) {
      reach += __uint128_t{layout.shape[axis] - 1} * layout.byte_strides[axis - 1];
    }
    if (reach > memory.size()) throw Malformed("a tensor map reaches past the end of its buffer");
    return layout;
  }

  // Returns the memory from the address to the end of its buffer.
  std::span<std::byte> ReadAddress() {
    std::span<std::byte> buffer = buffers_[words_.Next<size_t>("buffer")];
    return buffer.subspan(words_.Next<size_t>("an offset into this buffer", 0, buffer.size()));
  }

  WordReader words_;
  std::string_view kernel_ids_;
  const Buffers& buffers_;
  const Driver& driver_;
  Stream stream_;
  Context context_;
};

}  // namespace

void AddCarriedCode(std::string_view kernel_ids, std::string_view code) {
  auto take = [&](size_t size) {
    if (size > code.size()) throw LaunchError("the carried code ends early");
    std::string_view taken = code.substr(0, size);
    code.remove_prefix(size);
    return taken;
  };
  for (size_t index = 0; !code.empty(); ++index) {
    uint64_t size;
    std::memcpy(&size, take(sizeof size).data(), sizeof size);
    KernelTable::Global().Add(KernelId(kernel_ids, index), take(size));
  }
}

void IssueSteps(std::span<const int64_t> steps, std::string_view kernel_ids, const Buffers& buffers,
                const Driver& driver, Stream stream) {
  Context context = driver.ContextOf(stream);
  Context previous = driver.ExchangeContext(context);
  auto restore_context = [&] {
    if (previous != context) driver.ExchangeContext(previous);
  };
  try {
    StepIssuer(steps, kernel_ids, buffers, driver, stream, context).IssueAll();
  } catch (const LaunchError&) {
    restore_context();
    throw;
  }
  restore_context();
}

}  // namespace dotopt
