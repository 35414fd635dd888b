// Moves an array's groups of rows from one set of sizes to another, both known only on the device.
//
// A block first turns the sizes into a table of bounds, and then writes one tile or several.
#pragma once

#include "padding/tile.cuh"
#include "scan.cuh"

namespace dotopt {

// A table that is too long for shared memory takes a launch of its own.
enum class TableUse : u32 { kShared, kWriteScratch, kReadScratch };

struct Grouping {
  u64 row_bits;
  u32 groups, from_rows, to_rows;
  u32 multiple;  // if not 0, the result's sizes are written instead of read
  u32 tiles;
  TableUse table_use;
};

// The row at which a group starts, in each array.
struct alignas(8) Bound {
  u32 from, to;
};

// After the last group comes one more, with nothing to copy, which ends where the result does.
struct GroupTable {
  const Grouping& grouping;
  Bound* scratch;

  DOTOPT_INLINE Bound get(u32 i) const {
    if (grouping.table_use != TableUse::kShared) return scratch[i];
    u32 words[2];
    load_shared<2>(words, shared_start() + i * sizeof(Bound));
    return {words[0], words[1]};
  }

  DOTOPT_INLINE void set(u32 i, Bound bound) const {
    if (grouping.table_use != TableUse::kShared) {
      scratch[i] = bound;
    } else {
      store_shared(shared_start() + i * sizeof(Bound), bound.from);
      store_shared(shared_start() + i * sizeof(Bound) + sizeof bound.from, bound.to);
    }
  }

  DOTOPT_INLINE Run at(u64 place) const {
    const u64 row_bits = grouping.row_bits;
    const u32 group =
        first_past(grouping.groups + 1, [&](u32 i) { return get(i + 1).to * row_bits > place; });
    const Bound start = get(group), end = get(group + 1);
    return Run::between(start.from * row_bits, (end.from - start.from) * row_bits,
                        start.to * row_bits, (end.to - start.to) * row_bits);
  }
};

// A group ends at the running maximum of the wrapping running sum of sizes, clamped to [0, rows].
// So whatever the sizes, groups are in order and inside the array.
struct RunningEnd {
  u32 rows, sum = 0, end = 0;

  // Replaces a warp's next sizes by what those rules leave of them, and gives their ends.
  template <u32 kEach>
  DOTOPT_INLINE void advance(u32 (&sizes)[kEach], u32 (&ends)[kEach], u32 lane) {
    scan(sizes, sum, lane, [](u32 a, u32 b) { return a + b; });
#pragma unroll
    for (u32 i = 0; i < kEach; ++i) ends[i] = smaller<u32>(larger<i32>(sizes[i], 0), rows);
    const u32 start = scan(ends, end, lane, [](u32 a, u32 b) { return larger(a, b); });
#pragma unroll
    for (u32 i = 0; i < kEach; ++i) sizes[i] = ends[i] - (i > 0 ? ends[i - 1] : start);
  }
};

// For one warp.
DOTOPT_INLINE void tabulate(const GroupTable& table, const u32* from_sizes, u32* to_sizes,
                            u32 lane) {
  constexpr u32 kEach = 8;
  const Grouping& grouping = table.grouping;
  const u32 groups = grouping.groups, multiple = grouping.multiple;
  RunningEnd from{grouping.from_rows}, to{grouping.to_rows};
#pragma unroll 1
  for (u32 done = 0; done < groups; done += kEach * kWarpLanes) {
    const u32 first = done + lane * kEach;
    u32 from_size[kEach], from_end[kEach], to_size[kEach], to_end[kEach];
#pragma unroll
    for (u32 i = 0; i < kEach; ++i) {
      from_size[i] = first + i < groups ? from_sizes[first + i] : 0;
      to_size[i] = first + i < groups && !multiple ? to_sizes[first + i] : 0;
    }
    from.advance(from_size, from_end, lane);
    if (multiple) {
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) to_size[i] = ceil_div(from_size[i], multiple) * multiple;
    }
    to.advance(to_size, to_end, lane);
#pragma unroll
    for (u32 i = 0; i < kEach; ++i) {
      if (first + i >= groups) continue;
      table.set(first + i + 1, {from_end[i], to_end[i]});
      if (multiple && blockIdx.x == 0) to_sizes[first + i] = to_size[i];
    }
  }
  if (lane == 0) {
    table.set(0, {0, 0});
    table.set(groups + 1, {from.end, grouping.to_rows});
  }
}

template <class Config>
struct GroupPadding {
  static DOTOPT_INLINE void run(const u8* from, const u32* from_sizes, u32* to_sizes, u8* to,
                                Bound* scratch, const Grouping& grouping) {
    wait_for_previous_kernel();  // free unless XLA starts this kernel early
    const GroupTable table{grouping, scratch};
    if (grouping.table_use != TableUse::kReadScratch && threadIdx.x < kWarpLanes) {
      tabulate(table, from_sizes, to_sizes, threadIdx.x);
    }
    if (grouping.table_use == TableUse::kWriteScratch) return;
    __syncthreads();

    const u64 row_bits = grouping.row_bits;
    const Copy copy{from, to, grouping.from_rows * row_bits, grouping.to_rows * row_bits};
    // Blocks take turns, so that each gets its share of the zeros, which cost less.
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < grouping.tiles; tile += gridDim.x) {
      write_tile<Config>(copy, table, tile);
    }
  }
};

}  // namespace dotopt
