// Four adjacent elements of the result: the generated epilogue, and the store.
#pragma once

#include "dot/lanes.cuh"
#include "dot/span.cuh"
#include DOTOPT_LAYER(memory)

namespace dotopt {

// Of the first of four results: adjacent rows, or with kQuadsOfColumns adjacent columns.
struct Place {
  u32 row, column;
};

template <class Config>
class Results {
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  using Total = typename Config::Total;
  static_assert(!Config::kQuadsOfColumns || !Right::kIsRagged, "a group may start inside a quad");

 public:
  using Words = Vector<typename Config::OutputWord, kQuadRows>;

  // Also outside the result, so that loads which every column shares happen once.
  template <bool kIsIdle = false, class Buffers>
  static DOTOPT_INLINE Words compute(const Buffers& buffers, Place at,
                                     Vector<Total, kQuadRows> sums) {
    const auto result = [&](u32 row, u32 column, u32 step, Total sum) {
      if constexpr (kIsIdle) return Config::idle_result(buffers, row, column, step, sum);
      return Config::epilogue(buffers, row, column, step, sum);
    };
    Words words;
#pragma unroll
    for (u32 i = 0; i < kQuadRows; ++i) {
      // Where quads are whole, the generated code loads their operands as vectors.
      if constexpr (Config::kQuadsOfColumns) {
        words.at[i] = result(smaller(at.row, Left::kExtent - 1),
                             row_inside<Right::kExtent>(at.column, 0), i, sums.at[i]);
      } else {
        const u32 step = Left::kExtent % kQuadRows ? 0 : i;
        words.at[i] = result(row_inside<Left::kExtent>(at.row, i - step),
                             smaller(at.column, Right::kExtent - 1), step, sums.at[i]);
      }
    }
    return words;
  }

  // `columns` matters only if they are ragged.
  template <class Buffers>
  static DOTOPT_INLINE void store(const Buffers& buffers, Place at, Span columns, Words words) {
    constexpr bool kHasWholeTiles = Right::kExtent % (Right::kTileExtent * Config::kSharers) == 0;
    const bool column_inside =
        Right::kIsRagged ? columns.holds(at.column) : kHasWholeTiles || at.column < Right::kExtent;
    const auto inside = [&](u32 within) {
      return column_inside &&
             (Left::kExtent % Left::kTileExtent == 0 || at.row + within < Left::kExtent);
    };
    if constexpr (Config::kStoresQuads) {
      if (inside(0))
        store_global(buffers.output + Config::output_index(buffers, at.row, at.column), words);
    } else {
#pragma unroll
      for (u32 i = 0; i < kQuadRows; ++i) {
        if (inside(i))
          buffers.output[Config::output_index(buffers, at.row + i, at.column)] = words.at[i];
      }
    }
  }
};

}  // namespace dotopt
