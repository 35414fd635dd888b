// AMD's twin of ptx/readers.cuh. Nibbles across rows go through the reader for any layout.
#pragma once

#include "dot/reader.cuh"

namespace dotopt {

template <class Payload>
struct FourWords {
  template <class PlaceOf>
  static DOTOPT_INLINE u32 first_offset(Lane lane, PlaceOf place) {
    const Element line = place(lane.quad, 0);
    return Tile<Payload>::offset(line.free, line.depth + 32 / Payload::kBits * lane.pair);
  }

  template <class StepOf>
  static DOTOPT_INLINE void load(u32* words, u32 address, StepOf step) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      load_shared<1>(&words[i], Tile<Payload>::step(address, step(i).free, step(i).depth));
    }
  }
};

// A lane takes the positions of its own kept values: a nibble of each part's 16 bits.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kPositions, 2, false> {
  const u32 offset, shift;
  u32 words[4][2];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row + kQuadRows * lane.quad, depth)), shift(4 * lane.pair) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 part = 0; part < 4; ++part) {
      load_shared<2>(words[part], Tile<Payload>::step(address, 0, depth + part * kPartDepth<Feed>));
    }
  }
  // Each half of the word has one slot's, for both parts of an instruction.
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32 first = depth % kChunkDepth / kPartDepth<Feed>;
    const auto own = [&](u32 part) { return words[first + part][slot / 2] >> shift & 0x000f000f; };
    return {rising_positions(own(0) | own(1) << 4)};
  }
};

}  // namespace dotopt
