// The tensor cores. A wgmma reads shared memory and writes its sums only when it is waited for.
#include <bit>
#include <cstring>

#include "matrix_core.h"
#include "runtime/meeting.h"

namespace model {
namespace {

constexpr u32 kRows = 16;  // of one warp
constexpr u32 kDepthBytes = 32, kMostColumns = 256;

alignas(32) float right_values[kDepthBytes][kMostColumns];

bool is_integer(Number type) { return type == Number::kS8 || type == Number::kU8; }
u32 bytes_of(Number type) { return bits_of(type) / 8; }

// Writes the elements of `count` words, `stride` apart.
void decode(Number type, const u32* words, u32 count, float* to, u32 stride) {
  const u32 bits = bits_of(type);
  for (u32 i = 0; i < count * 32 / bits; ++i) to[i * stride] = element(type, words, i);
}

// The ISA's matrix descriptor, and its canonical layouts.
struct Descriptor {
  u32 start, leading, stride, swizzle;

  explicit Descriptor(u64 bits)
      : start(field(bits)),
        leading(field(bits >> 16)),
        stride(field(bits >> 32)),
        swizzle(bits >> 62 ? 256 >> (bits >> 62) : 0) {
    if (bits & ~0xc0003fff3fff3fffull) {
      fail("gives wgmma the descriptor %#llx, with a base offset or reserved bits", bits);
    }
  }

  static u32 field(u64 bits) { return (bits & 0x3fff) << 4; }

  // Of the 16 bytes that start `byte` along the depth.
  u32 depth_major(u32 column, u32 byte) const {
    const u32 within =
        swizzle ? column % 8 * swizzle + byte : column % 8 * 16 + byte / 16 * leading;
    return swizzled(start + column / 8 * stride + within, swizzle);
  }

  // Of the 16 bytes that start `byte` along the columns.
  u32 column_major(u32 depth, u32 byte) const {
    if (!swizzle) return start + byte / 16 * stride + depth % 8 * 16 + depth / 8 * leading;
    const u32 line = depth % 8 * swizzle + depth / 8 * stride;
    return swizzled(start + byte / swizzle * leading + byte % swizzle + line, swizzle);
  }
};

void read_right(const Multiplication& work, float (*right)[kMostColumns]) {
  const Instruction& instruction = work.instruction;
  const Descriptor descriptor(work.right);
  const u32 bytes = bytes_of(instruction.right), rank = own_block().rank;
  const auto read = [&](u32 address, float* to, u32 stride) {
    const u32 offset = shared_offset(dotopt::address_in_block(address, rank), 16, 16, "wgmma");
    decode(instruction.right, read_shared(offset, 16, work.issued, Proxy::kAsync, "wgmma"), 4, to,
           stride);
  };
  for (u32 column = 0; column < instruction.columns; column += instruction.is_transposed ? 8 : 1) {
    for (u32 depth = 0; depth < (kDepthBytes << instruction.is_sparse) / bytes;) {
      if (instruction.is_transposed) {
        read(descriptor.column_major(depth, column * bytes), &right[depth][column], 1);
        ++depth;
      } else {
        read(descriptor.depth_major(column, depth * bytes), &right[depth][column], kMostColumns);
        depth += 16 / bytes;
      }
    }
  }
}

// Spreads each row's sixteen kept values over 32. A lane of the chosen pair has the positions of
// eight: for its row in the low half of the register, and for the row eight below in the high half.
void expand(const Multiplication& work, float (*left)[kDepthBytes], u32* pruned) {
  for (u32 row = 0; row < kRows; ++row) {
    float whole[kDepthBytes] = {};
    for (u32 block = 0; block < 8; ++block) {
      const u32 word = work.positions[row % 8 * 4 + 2 * work.instruction.lane_pair + block / 4];
      const u32 code = word >> (row / 8 * 16 + block % 4 * 4);
      const u32 first = code & 3, second = code >> 2 & 3;
      if (first >= second) fail("gives a sparse wgmma the positions %u and %u", first, second);
      pruned[row] |= (15 ^ 1 << first ^ 1 << second) << 4 * block;
      whole[4 * block + first] = left[row][2 * block];
      whole[4 * block + second] = left[row][2 * block + 1];
    }
    memcpy(left[row], whole, sizeof whole);
  }
}

// Lane l has rows l / 4 and l / 4 + 8: word l % 4 of each half of the depth, and columns
// 2 (l % 4) and the next of every eight.
void add_products(const Multiplication& work, float (*right)[kMostColumns]) {
  using Eight = float __attribute__((vector_size(32)));
  const Instruction& instruction = work.instruction;
  const u32 depth = kDepthBytes / bytes_of(instruction.left);
  float left[kRows][kDepthBytes];
  for (u32 lane = 0; lane < kWarpLanes; ++lane) {
    for (u32 i = 0; i < 4; ++i) {
      float* to = &left[lane / 4 + i % 2 * 8][(i / 2 * 4 + lane % 4) * depth / 8];
      decode(instruction.left, &work.left[lane][i], 1, to, 1);
    }
  }
  u32 pruned[kRows] = {};  // a bit for each depth
  if (instruction.is_sparse) expand(work, left, pruned);
  for (u32 first = 0; first < instruction.columns; first += 8) {
    Eight products[kRows] = {};  // exact for integers, which stay below 2^24
    for (u32 k = 0; k < depth << instruction.is_sparse; ++k) {
      const Eight line = *reinterpret_cast<const Eight*>(&right[k][first]);
#pragma GCC unroll 16
      for (u32 row = 0; row < kRows; ++row) {
        if (!(pruned[row] >> k & 1)) products[row] += left[row][k] * line;
      }
    }
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      u32* sums = static_cast<u32*>(work.sums[lane]) + first / 2;
#pragma GCC unroll 4
      for (u32 i = 0; i < 4; ++i) {
        const float product = products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
        const float term = instruction.negates ? -product : product;
        const u32 before = work.accumulates ? sums[i] : 0;
        sums[i] = is_integer(instruction.left)
                      ? before + i32(term)
                      : std::bit_cast<u32>(std::bit_cast<float>(before) + term);
      }
    }
  }
}

// The four warps of a warpgroup must issue the same instructions.
void check_against_warpgroup(Warp& warp, Instruction instruction, u64 right) {
  if ((warp.number | (kWarpgroupWarps - 1)) >= warp.block->warp_count) {
    fail("issues a wgmma, but is not in a whole warpgroup");
  }
  auto& issued = warp.block->wgmmas[warp.number / kWarpgroupWarps];
  if (warp.issued == issued.size()) issued.emplace_back(instruction, right);
  if (issued[warp.issued++] != std::pair(instruction, right)) {
    fail("issues a wgmma that differs from that of the other warps of its warpgroup");
  }
}

}  // namespace

void wgmma(Instruction instruction, void* sums, const u32 (&left)[4], u64 right, bool accumulate,
           u32 positions) {
  struct {
    Instruction instruction;
    void* sums;
    const u32* left;
    u64 right;
    bool accumulate;
    u32 positions;
  } own{instruction, sums, left, right, accumulate, positions};
  meet("wgmma.mma_async", ~0u, own, [&](auto of) {
    Warp& warp = own_warp();
    if (!warp.is_fenced) fail("starts a group of wgmmas without a wgmma.fence");
    check_against_warpgroup(warp, instruction, right);
    warp.multiplications.push_back({instruction, right, accumulate, warp.commits, warp.clock});
    warp.tick();
    Multiplication& work = warp.multiplications.back();
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      const auto& other = of(lane);
      if (other.instruction != instruction || other.right != right ||
          other.accumulate != accumulate) {
        fail("and lane %u issue different wgmmas", lane);
      }
      memcpy(work.left[lane], other.left, sizeof work.left[lane]);
      work.sums[lane] = other.sums;
      work.positions[lane] = other.positions;
    }
  });
}

// Lane l has column l / 4 of the right operand: word l % 4 of each 16 bytes of its depth.
void mma(Instruction instruction, void* sums, const u32 (&left)[4], const u32* right,
         u32 positions) {
  struct {
    void* sums;
    const u32 *left, *right;
    u32 positions;
  } own{sums, left, right, positions};
  meet("mma.sync", ~0u, own, [&](auto of) {
    Multiplication work{instruction, 0, true};
    const u32 bytes = bytes_of(instruction.right);
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      memcpy(work.left[lane], of(lane).left, sizeof work.left[lane]);
      work.sums[lane] = of(lane).sums;
      work.positions[lane] = of(lane).positions;
      for (u32 i = 0; i < 2 << instruction.is_sparse; ++i) {
        decode(instruction.right, &of(lane).right[i], 1,
               &right_values[(16 * i + lane % 4 * 4) / bytes][lane / 4], kMostColumns);
      }
    }
    add_products(work, right_values);
  });
}

void wgmma_wait(u32 pending) {
  count_step();
  meet_alike("wgmma.wait_group", pending, [&] {
    auto& queue = own_warp().multiplications;
    for (; !queue.empty() && queue.front().group + pending < own_warp().commits;
         queue.pop_front()) {
      read_right(queue.front(), right_values);
      add_products(queue.front(), right_values);
    }
  });
}

void check_wgmmas_at_exit(const Warp& warp) {
  if (!warp.multiplications.empty()) fail("exits while a wgmma is in flight");
  const Block& block = *warp.block;
  for (u32 i = 0; !block.live_warps && i < block.warp_count; ++i) {
    if (block.warps[i].issued == block.wgmmas[i / kWarpgroupWarps].size()) continue;
    fail("ends its block, in which warp %u skipped a wgmma of its warpgroup", i);
  }
}

// A claim waits until other warps of the block have given up as many.
void set_registers(u32 count, bool claims) {
  Warp& warp = own_warp();
  Block& block = own_block();
  meet_alike("setmaxnreg", count, [&] {
    if (count < 24 || count > 256 || count % 8 ||
        (claims ? count < warp.registers : count > warp.registers)) {
      fail("cannot go from %u registers to %u by that setmaxnreg", warp.registers, count);
    }
    wait_until(
        block.register_waiters, [&] { return warp.registers + block.spare_registers >= count; },
        [&] { return text("%u registers, and has %u", count, warp.registers); });
    block.spare_registers += warp.registers - count;
    warp.registers = count;
    wake(block.register_waiters);
  });
}

}  // namespace model

void dotopt::wgmma_fence() {
  model::meet_alike("wgmma.fence", 0, [] { model::own_warp().is_fenced = true; });
}

void dotopt::wgmma_commit() {
  model::meet_alike("wgmma.commit_group", 0, [] {
    ++model::own_warp().commits;
    model::own_warp().is_fenced = false;
  });
}
