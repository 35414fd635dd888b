// wgmma reads its right operand from shared memory only. Without a prologue that is the tile as
// TMA left it. With one, the consumers have to convert the tile and write it back first.
#pragma once

#include "hopper/pipeline.cuh"
#include "hopper/prologue.cuh"

namespace dotopt {

template <class Feed>
struct Descriptor {
  u64 bits;

  DOTOPT_INLINE Descriptor(u32 tile, u32 first_depth)
      : bits(wgmma_descriptor<Tile<Feed>::kWidth, Tile<Feed>::kPanelBytes>(
            tile + Tile<Feed>::plain_offset(0, first_depth))) {}

  DOTOPT_INLINE u64 at(u32 depth) const { return bits + Tile<Feed>::plain_offset(0, depth) / 16; }
};

template <class Config, bool kConverted = Config::kConvertsRight>
struct RightOperand {
  using Feed = typename Config::Right;
  const Seat<Config> seat;

  DOTOPT_INLINE RightOperand(u32, Seat<Config> seat) : seat(seat) {}

  DOTOPT_INLINE Descriptor<Feed> prepare(Slice slice) const {
    return {slice.stage + Feed::kTileOffset, seat.first_depth()};
  }

  // Which column of the tile a column of the instruction holds.
  static DOTOPT_INLINE constexpr u32 column(u32 position) { return position; }
};

template <class Config>
struct RightOperand<Config, true> {
  using Feed = typename Config::Right;
  static constexpr u32 kSliceDepth = Seat<Config>::kSliceDepth;
  static_assert(Feed::kTileExtent == Config::Left::kTileExtent, "each warp converts 32 columns");
  static_assert(Config::kDrainsEachStage, "the converted tile has one buffer");

  struct Converted {
    static constexpr bool kDepthContiguous = true, kSwizzled = true;
    static constexpr u32 kBits = 16, kPanelWidth = 128, kLoadedLines = 0;
    static constexpr u32 kTileExtent = Feed::kTileExtent, kTileDepth = Feed::kTileDepth;
  };

  const Seat<Config> seat;
  const u32 converted;
  Prologue<Feed, kSliceDepth> prologue;

  DOTOPT_INLINE RightOperand(u32 shared, Seat<Config> seat)
      : seat(seat),
        converted(shared + Config::kConvertedOffset),
        prologue(seat.first_row(), seat.first_depth(), seat.lane) {}

  DOTOPT_INLINE Descriptor<Converted> prepare(Slice slice) {
    const u32 line =
        converted + Tile<Converted>::offset(seat.first_row() + seat.lane.index, seat.first_depth());
    prologue.begin(slice);
    sync_depth_group();  // every warp's wgmma has finished with the previous contents
#pragma unroll
    for (u32 depth = 0; depth < kSliceDepth; depth += kMmaDepth) {
      Fragment fragment;
      prologue.convert(fragment, slice, depth);
#pragma unroll
      for (u32 octet = 0; octet < 2; ++octet) {
        store_matrices(Tile<Converted>::step(line, 0, depth + 8 * octet), fragment[octet]);
      }
    }
    fence_for_async_readers();
    sync_depth_group();
    return {converted, seat.first_depth()};
  }

  // A warp's lines are written slot by slot, which is free of bank conflicts.
  static DOTOPT_INLINE constexpr u32 column(u32 position) {
    const u32 slot = position % kWarpRows / 8, quad = position % 8;
    return position / kWarpRows * kWarpRows + (first_slot_row<Feed>(quad) ^ slot);
  }

 private:
  DOTOPT_INLINE void sync_depth_group() const {
    named_barrier_sync(kFirstGroupBarrier + seat.depth_group(),
                       Seat<Config>::kRowWarps * kWarpLanes);
  }
};

}  // namespace dotopt
