// The buffers of one custom call: operands first, then results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "ffi/error.h"
#include "xla/ffi/api/ffi.h"

namespace dotopt {

class Buffers {
 public:
  Buffers(xla::ffi::RemainingArgs operands, xla::ffi::RemainingRets results)
      : operands_(operands), results_(results) {}

  std::span<std::byte> operator[](size_t index) const {
    size_t count = operands_.size() + results_.size();
    if (index >= count) {
      throw LaunchError("there is no buffer " + std::to_string(index) + " in a call with " +
                        std::to_string(count));
    }
    using xla::ffi::AnyBuffer;
    AnyBuffer buffer = index < operands_.size()
                           ? *operands_.get<AnyBuffer>(index)
                           : **results_.get<AnyBuffer>(index - operands_.size());
    size_t bits = buffer.element_count() * BitWidth(buffer.element_type());
    return {static_cast<std::byte*>(buffer.untyped_data()), (bits + 7) / 8};
  }

 private:
  // XLA packs narrow types, but its own size_bytes() counts a byte for each element.
  static size_t BitWidth(xla::ffi::DataType type) {
    using enum xla::ffi::DataType;
    switch (type) {
      case S1:
      case U1:
        return 1;
      case S2:
      case U2:
        return 2;
      case S4:
      case U4:
      case F4E2M1FN:
        return 4;
      default:
        // ByteWidth is undefined for types that are newer than the headers of the build.
        if (type > F8E8M0FNU) throw LaunchError("a buffer has an unknown element type");
        return 8 * xla::ffi::ByteWidth(type);
    }
  }

  xla::ffi::RemainingArgs operands_;
  xla::ffi::RemainingRets results_;
};

}  // namespace dotopt
