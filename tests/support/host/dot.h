// Plain loops around a kernel's generated functions and its tiles, in place of hopper/dot.cuh.
#pragma once

#include "hopper/boxes.cuh"
#include "prepare.cuh"

namespace dotopt {

using Decode = float (*)(u32 code);

template <class Feed, class Buffers>
struct HostTable {
  const Buffers& buffers;

  u32 single(Codes codes, u32 bit) const {
    return Feed::table_entry(buffers, codes.low_bits() >> bit & 15);
  }
  u32 pair(Codes codes) const { return single(codes, 0) | single(codes, 16) << 16; }
};

// Evaluated where the kernel does it: at the start of each span.
template <class Grid, class Buffers>
void evaluate_sides(const Buffers& buffers, u32 along, u32 across, u32* words) {
  along = smaller(along, Grid::kAlong - 1);
  across = smaller(across / Grid::kSpan * Grid::kSpan, Grid::kAcross - 1);
  constexpr bool kBrickOfSpans = Grid::kSpansContiguous && Grid::kSpans % 4 == 0;
  constexpr u32 kStep = kBrickOfSpans ? Grid::kSpan : 1;
  u32& stepped = kBrickOfSpans ? across : along;
  const u32 step = Grid::kWholeBricks ? stepped / kStep % 4 : 0;
  stepped -= step * kStep;
  Grid::evaluate(buffers, along, across, step, words);
}

template <class Feed, class Buffers>
struct HostSides {
  u32 of_rows[4][4][4], of_depths[4][4];
  HostTable<Feed, Buffers> table;

  HostSides(const Buffers& buffers, u32 row, u32 depth) : table{buffers} {
    for (u32 value = 0; value < Feed::kValues; ++value) {
      u32 words[4] = {};
      evaluate_sides<typename Feed::DepthSides>(buffers, depth + value, row, words);
      for (u32 i = 0; i < 4; ++i) of_depths[i][value] = words[i];
      const u32 across = Feed::kGathers ? words[0] / larger(Feed::RowSides::kSpanBytes, 1u) : depth;
      evaluate_sides<typename Feed::RowSides>(buffers, row, across, words);
      // A value that a quad shares is read from its first slot.
      for (u32 i = 0; i < 4; ++i) of_rows[value][i][0] = of_rows[value][i][row % 4] = words[i];
    }
  }
};

template <class Payload>
u32 code_at(u32 free, u32 depth) {
  const u32 bit = Tile<Payload>::plain_bit(free, depth);
  return load_code<Payload::kBits>(shared_memory + Payload::kTileOffset, bit / Payload::kBits) &
         ((1 << Payload::kBits) - 1);
}

template <class Feed, class Payload>
Codes codes_at(u32 free, u32 depth) {
  constexpr u32 kValueBits = 32 / Feed::kValues;
  Codes codes{0, Payload::kBits < 8 ? free % 2 * 4 : 0};
  for (u32 value = 0; value < Feed::kValues; ++value) {
    // The readers leave other codes in the bits around.
    const u32 mask = ((1 << Payload::kBits) - 1) << codes.shift;
    const u32 rubbish = (free * 0x9e37 + (depth + value) * 0x79b9) & ~mask;
    const u32 placed = code_at<Payload>(free, depth + value) << codes.shift;
    codes.word |= wrap_unsigned<kValueBits>(placed | rubbish) << value * kValueBits;
  }
  return codes;
}

// Writes the operand's values as [free][depth], with each depth at `order` of its position.
template <class Feed, bool kConverts, class Buffers, class... Payloads>
void read_operand(List<Payloads...>, const Buffers& buffers, const TensorMap* const* maps,
                  Decode decode, u32 (*order)(u32), double* values) {
  constexpr u32 kStoredTerms = kConverts ? 1 : Feed::kTerms, kStep = 8 * Feed::kValues;
  const Tiles<List<Payloads...>> tiles(buffers);
  const auto read_register = [&](u32 free, u32 depth) {
    const u32 row = free % Feed::kTileExtent, within = depth % Feed::kTileDepth;
    u32 terms[Feed::kTerms];
    if constexpr (kConverts) {
      const Codes codes[] = {codes_at<Feed, Payloads>(row, within)...};
      Feed::convert(buffers, codes, HostSides<Feed, Buffers>(buffers, free, depth), free % 4,
                    terms);
    } else {
      for (u32 term = 0; term < Feed::kTerms; ++term) {
        const u32 at = (within / kStep * Feed::kTerms + term) * kStep + within % kStep;
        terms[term] = codes_at<Feed, typename Feed::Payload0>(row, at).word;
      }
    }
    for (u32 value = 0; value < Feed::kValues && depth + value < Feed::kDepth; ++value) {
      double& sum = values[u64(free) * Feed::kDepth + order(depth + value)] = 0;
      for (u32 term : terms) sum += decode(term >> value * 32 / Feed::kValues);
    }
  };
  for (u32 top = 0; top < Feed::kExtent; top += Feed::kTileExtent) {
    for (u32 start = 0; start < Feed::kDepth; start += Feed::kTileDepth) {
      for (blockIdx.x = 0; blockIdx.x < Feed::Payload0::kSharers; ++blockIdx.x) {
        tiles.load(0, maps, top, start * kStoredTerms, {});
      }
      for (u32 free = top; free < smaller(top + Feed::kTileExtent, Feed::kExtent); ++free) {
        const u32 end = smaller(start + Feed::kTileDepth, Feed::kDepth);
        for (u32 depth = start; depth < end; depth += Feed::kValues) read_register(free, depth);
      }
    }
  }
}

template <class Config, class Buffers>
typename Config::Total sum_at(const Buffers& buffers, u32 row, u32 column, const double* left,
                              const double* right) {
  using Left = typename Config::Left;
  using Sum = typename Config::Sum;
  constexpr u32 kDepth = Left::kDepth, kBlock = Config::kBlockDepth ? Config::kBlockDepth : kDepth;
  typename Config::Total total = 0;
  for (u32 start = 0; start < kDepth; start += kBlock) {
    double exact = 0;
    for (u32 k = start; k < smaller(start + kBlock, kDepth); ++k) exact += left[k] * right[k];
    const Sum sum = Sum(0.5) ? Sum(exact) : Sum(i64(exact));
    if constexpr (Config::kBlockDepth == 0) {
      total = sum;
    } else {
      u32 words[4] = {}, of_columns[4][2];
      Buffers placed = buffers;
      placed.facing = row / 128 * 128;
      evaluate_sides<typename Config::Right::RowSides>(placed, column, start, words);
      for (u32 i = 0; i < 4; ++i) of_columns[i][0] = words[i];
      placed.facing = column - column % Config::Right::kTileExtent;
      total =
          Config::add_block(buffers, row, column, start, total, sum,
                            HostSides<Left, Buffers>(placed, row, start), row % 4, of_columns, 0);
    }
  }
  return total;
}

template <class Config, class Buffers>
void host_dot(Buffers buffers, const TensorMap* const* maps, Decode decode_left,
              Decode decode_right, double* left, double* right) {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  const auto in_order = +[](u32 depth) { return depth; };
  for (buffers.batch = 0; buffers.batch < Config::kBatches; ++buffers.batch) {
    read_operand<Left, true>(typename Left::Payloads{}, buffers, maps, decode_left, in_order, left);
    read_operand<Right, Right::kHasPrologue>(
        typename Right::Payloads{}, buffers, maps, decode_right,
        Config::kRightIsPrepared ? Config::Order::depth : in_order, right);
    for (u32 row = 0; row < Left::kExtent; ++row) {
      for (u32 column = 0; column < Right::kExtent; ++column) {
        const auto sum = sum_at<Config>(buffers, row, column, left + u64(row) * Left::kDepth,
                                        right + u64(column) * Left::kDepth);
        const u32 row_step = Config::kQuadsOfColumns || Left::kExtent % 4 ? 0 : row % 4;
        const u32 column_step = Config::kQuadsOfColumns ? column % 4 : 0;
        buffers.output[Config::output_index(buffers, row, column)] = Config::epilogue(
            buffers, row - row_step, column - column_step, row_step + column_step, sum);
      }
    }
  }
}

}  // namespace dotopt
