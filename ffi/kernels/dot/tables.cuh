// Tables in shared memory that a prologue indexes at run time.
#pragma once

#include "dot/schedule.cuh"
#include "dot/seat.cuh"
#include "dot/sides.cuh"

namespace dotopt {

// Any function of a code of up to four bits. If its values are 16-bit floats, an entry has those of
// two codes, and each lane has its own copy in its own bank. Otherwise an entry has one code's, and
// the sixteen fall in different banks as they are.
template <class Feed>
class CodeTable {
  static constexpr u32 kCodes = 16, kBanks = 32;

 public:
  DOTOPT_INLINE CodeTable(u32 shared, Lane lane)
      : first_(shared + Feed::kTableOffset + (Feed::kTableHasPairs ? lane.index % kBanks * 4 : 0)) {
  }

  template <u32 kThreads, class Buffers>
  static DOTOPT_INLINE void fill(u32 shared, const Buffers& buffers, u32 thread) {
    const u32 table = shared + Feed::kTableOffset;
    const u32 own = Feed::table_entry(buffers, thread % kCodes);
    if constexpr (Feed::kTableHasPairs) {
      constexpr u32 kVectors = kBanks / 4;  // in an entry
#pragma unroll
      for (u32 first = 0; first < kCodes * kCodes * kVectors; first += kThreads) {
        const u32 vector = first + thread, entry = vector / kVectors;
        const u32 pair =
            pick_bytes(from_lane(own, entry % kCodes), from_lane(own, entry / kCodes), 0x5410);
        store_shared(table + vector * 16, {pair, pair, pair, pair});
      }
    } else if (thread < kCodes) {
      store_shared(table + thread * 4, own);
    }
  }

  // One mask serves every code of a word, and dp4a picks two and scales them into an address.
  DOTOPT_INLINE u32 pair(Codes codes) const {
    constexpr u32 kLowWeight = kBanks * 4 / kCodes, kHighWeight = kBanks * 4;
    const u32 turn = codes.shift % 8;
    const u32 times_16 =
        (turn < 4 ? codes.word << (4 - turn) : codes.word >> (turn - 4)) & 0xf0f0f0f0;
    return read(
        dot_bytes(times_16, (kLowWeight | kHighWeight << 16) << codes.shift / 8 * 8, first_));
  }

  DOTOPT_INLINE u32 single(Codes codes, u32 bit) const {
    const u32 at = codes.shift + bit;
    return read(dot_bytes(codes.word >> at % 8 & 0x0f0f0f0f, 4u << at / 8 * 8, first_));
  }

 private:
  static DOTOPT_INLINE u32 read(u32 address) {
    u32 word;
    load_shared<1>(&word, address);
    return word;
  }

  const u32 first_;
};

// Side values that are gathered by a run-time index for each depth, such as GPTQ's g_idx. The table
// holds those of every group for the tile's rows. Returns whether this thread's share of the index
// is constant over each span. If all are, the main loop reads the table once a span instead of once
// for every depth.
template <class Config, class Buffers>
DOTOPT_INLINE bool gather_sides(u32 shared, const Buffers& buffers, Work work, Seat<Config> seat) {
  using Left = typename Config::Left;
  constexpr u32 kThreads = Seat<Config>::kThreads, kInFlight = 8;
  u32 thread = seat.thread();
  pin(thread);  // or the index's addresses are kept from tile to tile, which spills
  fill_row_sides<Left, kThreads>(shared, buffers, work.row, 0, thread);
  bool ordered = true;
#pragma unroll 1
  for (u32 first = work.begin; first < work.end; first += kInFlight * kThreads) {
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
      const u32 depth = smaller(first + i * kThreads + thread, Left::kDepth - 1);
      ordered &= Left::group(buffers, depth) ==
                 Left::group(buffers, depth / Left::kOrderedSpan * Left::kOrderedSpan);
    }
  }
  return ordered;
}

}  // namespace dotopt
