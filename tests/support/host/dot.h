// Plain loops around a kernel's generated functions, in place of hopper/dot.cuh.
#pragma once

#include "numeric.cuh"

namespace dotopt {

// What TMA would be told about a payload.
struct Lines {
  const u8* first;
  u64 stride;
};

template <class Feed, class Buffers>
void evaluate_sides(const Buffers& buffers, u32 free, u32 depth, u32 (*sides)[4]) {
  u32 words[4] = {};
  Feed::sides(buffers, free, depth / Feed::kSideSpan * Feed::kSideSpan, words);
  for (int i = 0; i < 4; ++i) sides[i][0] = words[i];
}

template <class Feed>
u32 code_at(Lines lines, u32 free, u32 depth) {
  const u32 line = Feed::kDepthContiguous ? free : depth, along = free + depth - line;
  const u8* first = lines.first + line * lines.stride;
  if (Feed::kBits == 16) return reinterpret_cast<const u16*>(first)[along];
  // The readers leave other codes in the bits above.
  const u32 rubbish = (free * 0x9e37 + depth * 0x79b9) << Feed::kBits;
  return u16(wrap_unsigned<Feed::kBits>(load_code<Feed::kBits>(first, along)) | rubbish);
}

// Writes the operand's values as [free][depth].
template <class Feed, class Half, class Buffers>
void run_prologue(const Buffers& buffers, Lines lines, float* values) {
  for (u32 free = 0; free < Feed::kExtent; ++free) {
    for (u32 depth = 0; depth < Feed::kDepth; depth += 2) {
      const u32 next = smaller(depth + 1, Feed::kDepth - 1);
      u32 sides[4][4];
      evaluate_sides<Feed>(buffers, free, depth, sides);
      const u32 codes = code_at<Feed>(lines, free, depth) | code_at<Feed>(lines, free, next) << 16;
      const u32 pair = Feed::convert(codes, sides, 0);
      values[free * Feed::kDepth + next] = Half::high(pair);
      values[free * Feed::kDepth + depth] = Half::low(pair);
    }
  }
}

template <class Config, class Half, class Buffers>
void host_dot(const Buffers& buffers, const Lines* lines, float* left, float* right) {
  using Left = typename Config::Left;
  constexpr u32 kDepth = Left::kDepth, kBlock = Config::kBlockDepth ? Config::kBlockDepth : kDepth;
  run_prologue<Left, Half>(buffers, lines[0], left);
  run_prologue<typename Config::Right, Half>(buffers, lines[1], right);
  for (u32 row = 0; row < Left::kExtent; ++row) {
    for (u32 column = 0; column < Config::Right::kExtent; ++column) {
      float total = 0;
      for (u32 start = 0; start < kDepth; start += kBlock) {
        double sum = 0;
        for (u32 k = start; k < start + kBlock; ++k) {
          sum += double(left[row * kDepth + k]) * right[column * kDepth + k];
        }
        if constexpr (Config::kBlockDepth > 0) {
          u32 sides[4][4];
          evaluate_sides<Left>(buffers, row, start, sides);
          sum = Config::block_term(buffers, row, column, start + kBlock - 1, sum, sides, 0);
        }
        total += sum;
      }
      buffers.output[Config::output_index(row, column)] =
          Config::epilogue(buffers, row, column, total);
    }
  }
}

}  // namespace dotopt
