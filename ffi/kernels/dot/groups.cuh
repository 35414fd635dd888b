// The groups of a ragged dot. Each block works out for itself where they lie, so their sizes never
// leave the device and no kernel has to run before this one.
#pragma once

#include "dot/span.cuh"
#include DOTOPT_LAYER(memory)
#include "scan.cuh"

namespace dotopt {

// A table in shared memory. Each group, and one more, has its start and the shares of work that the
// groups before it have.
template <class Config>
class Groups {
  static constexpr u32 kCount = Config::kGroups;
  static constexpr u32 kEntryBytes = 2 * sizeof(u32);
  static_assert(Config::kGroupsOffset + (kCount + 1) * kEntryBytes <= Config::kSharedBytes,
                "the table fits");

 public:
  // For one warp. `shares_of` a size must be zero for an empty group. No group ends before an
  // earlier one or past the array, so that no size can lead out of bounds.
  template <class Buffers, class SharesOf>
  static DOTOPT_INLINE void fill(Buffers buffers, u32 lane, SharesOf shares_of) {
    constexpr u32 kEach = smaller(ceil_div(kCount, kWarpLanes), 8u);
    const auto add = [](u32 a, u32 b) { return a + b; };
    const u32 first_batch = buffers.batch;
    u32 total = Config::size_before_groups(buffers), last_end = Config::group_end(total);
    u32 all_shares = 0;
    if (lane == 0) write(0, last_end, all_shares);
#pragma unroll 1
    for (u32 first = 0; first < kCount; first += kEach * kWarpLanes) {
      const u32 own = first + lane * kEach;
      u32 ends[kEach], shares[kEach];
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) {
        buffers.batch = first_batch + smaller(own + i, kCount - 1);
        ends[i] = Config::group_size(buffers);  // past the last group, nothing uses it
      }
      scan(ends, total, lane, add);
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) ends[i] = Config::group_end(ends[i]);
      const u32 start = scan(ends, last_end, lane, [](u32 a, u32 b) { return larger(a, b); });
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) shares[i] = shares_of(ends[i] - (i ? ends[i - 1] : start));
      scan(shares, all_shares, lane, add);
#pragma unroll
      for (u32 i = 0; i < kEach; ++i) {
        if (own + i < kCount) write(own + i + 1, ends[i], shares[i]);
      }
    }
  }

  static DOTOPT_INLINE Span span(u32 group) { return {start(group), start(group + 1)}; }
  static DOTOPT_INLINE Span all() { return {start(0), start(kCount)}; }
  static DOTOPT_INLINE u32 shares_before(u32 group) { return read(group, 1); }
  static DOTOPT_INLINE u32 shares() { return shares_before(kCount); }

  // The group that has thing `number`, given how many things the groups before each have.
  template <class CountBefore>
  static DOTOPT_INLINE u32 owner(u32 number, CountBefore count_before) {
    u32 group = 0;
#pragma unroll
    for (u32 step = 1u << 31; step > 0; step /= 2) {
      const u32 later = smaller(group + step, kCount);
      if (step < kCount && count_before(later) <= number) group = later;
    }
    return group;
  }

 private:
  static DOTOPT_INLINE u32 start(u32 group) { return read(group, 0); }

  static DOTOPT_INLINE u32 address(u32 group, u32 word) {
    return shared_start() + Config::kGroupsOffset + group * kEntryBytes + word * sizeof(u32);
  }

  static DOTOPT_INLINE u32 read(u32 group, u32 word) {
    u32 value;
    load_shared<1>(&value, address(group, word));
    return value;
  }

  static DOTOPT_INLINE void write(u32 group, u32 start, u32 shares_before) {
    store_shared(address(group, 0), start);
    store_shared(address(group, 1), shares_before);
  }
};

}  // namespace dotopt
