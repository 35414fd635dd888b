// wgmma reads its right operand from shared memory only. Without a prologue that is the tile as
// TMA left it. With one, the consumers have to convert the tile and write it back first.
#pragma once

#include "dot/prologue.cuh"
#include "hopper/pipeline.cuh"

namespace dotopt {

template <class Config, class Payload>
class WarpgroupMultiplier {
  using Left = typename Config::Left;
  static_assert(!Payload::kDepthContiguous || Payload::kPanelWidth >= 32 * Left::kStretch,
                "an instruction's depth lies in one panel");
  const u64 descriptor_;

 public:
  DOTOPT_INLINE WarpgroupMultiplier(u32 tile, u32 first_depth)
      : descriptor_(wgmma_descriptor<Tile<Payload>::kWidth, Tile<Payload>::kPanelBytes>(
            tile + Tile<Payload>::plain_offset(0, first_depth))) {}

  // Adds a term of the fragment, times the right operand at `depth`, to kHalves of the sums.
  template <u32 kColumns, u32 kHalves, u32 kLanePair, class Sums>
  DOTOPT_INLINE void multiply(Sums& sums, const Fragment<Left>& fragment, u32 term, u32 first_half,
                              u32 depth, bool accumulate) const {
    const u64 right = descriptor_ + Tile<Payload>::plain_offset(0, depth) / 16;
#pragma unroll
    for (u32 half = first_half; half < first_half + kHalves; ++half) {
      const auto left = fragment.operand(half, term);
      if constexpr (Left::kStretch > 1) {
        Config::template sparse_wgmma<kColumns, kLanePair>(sums.half(half), left.at, right,
                                                           accumulate, fragment.positions[half]);
      } else {
        Config::template wgmma<kColumns>(sums.half(half), left.at, right, accumulate);
      }
    }
  }
};

template <class Config, bool kConverted = Config::Right::kHasPrologue>
struct RightOperand {
  using Feed = typename Config::Right;
  const Seat<Config> seat;

  DOTOPT_INLINE RightOperand(u32, Seat<Config> seat) : seat(seat) {}

  template <class Buffers>
  DOTOPT_INLINE WarpgroupMultiplier<Config, typename Feed::Payload0> prepare(const Buffers&,
                                                                             Slice slice) const {
    return {slice.stage + Feed::Payload0::kTileOffset, seat.first_depth() * kRightDepths<Config>};
  }
};

template <class Config>
struct RightOperand<Config, true> {
  using Feed = typename Config::Right;
  static_assert(Feed::kTileExtent == Config::Left::kTileExtent, "each warp converts 32 columns");
  static_assert(Config::kDrainsEachStage, "the converted tile has one buffer");

  struct Converted {
    static constexpr bool kDepthContiguous = true, kPackedAlongDepth = false;
    static constexpr u32 kBits = 16, kRowsServed = 1, kPackCount = 1, kPackStep = 1;
    static constexpr u32 kPanelWidth = 128, kLines = Feed::kTileExtent;
    static constexpr u32 kSwizzleShift = 3, kSwizzleMask = kPanelWidth - 16;
  };

  const Seat<Config> seat;
  const u32 converted;
  Prologue<Feed> prologue;

  DOTOPT_INLINE RightOperand(u32 shared, Seat<Config> seat)
      : seat(seat),
        converted(shared + Config::kConvertedOffset),
        prologue(shared, seat.first_row(), seat.first_depth(), seat.lane) {}

  template <class Buffers>
  DOTOPT_INLINE WarpgroupMultiplier<Config, Converted> prepare(const Buffers& buffers,
                                                               Slice slice) {
    const u32 line =
        converted + Tile<Converted>::offset(seat.first_row() + seat.lane.index, seat.first_depth());
    prologue.begin(slice);
    sync_depth_group();  // every warp's wgmma has finished with the previous contents
#pragma unroll
    for (u32 depth = 0; depth < Feed::kSliceDepth; depth += kMmaDepth<Feed>) {
      Fragment<Feed> fragment;
      prologue.convert(fragment, buffers, slice, depth);
      prologue.fetch(depth + kMmaDepth<Feed>);
#pragma unroll
      for (u32 part = 0; part < 2; ++part) {
        const auto& slots = fragment.parts[part];
        store_matrices(Tile<Converted>::step(line, 0, depth + part * kPartDepth<Feed>),
                       {slots[0][0], slots[1][0], slots[2][0], slots[3][0]});
      }
    }
    fence_for_async_readers();
    sync_depth_group();
    return {converted, seat.first_depth()};
  }

 private:
  DOTOPT_INLINE void sync_depth_group() const {
    named_barrier_sync(kFirstGroupBarrier + seat.depth_group(),
                       Seat<Config>::kRowWarps * kWarpLanes);
  }
};

}  // namespace dotopt
