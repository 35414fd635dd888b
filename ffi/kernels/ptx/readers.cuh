// The readers that use ldmatrix, or that follow NVIDIA's sparse instruction.
#pragma once

#include "dot/reader.cuh"

namespace dotopt {

// Word `pair` of four places in lines that run along the depth.
template <class Payload>
struct FourWords {
  // `place(quad, number)` is where the words of a quad's four lanes start.
  template <class PlaceOf>
  static DOTOPT_INLINE u32 first_offset(Lane lane, PlaceOf place) {
    const Element line = place(lane.index % 8, lane.index / 8);
    return Tile<Payload>::offset(line.free, line.depth);
  }

  // `step(number)` is how far that place is from the first.
  template <class StepOf>
  static DOTOPT_INLINE void load(u32* words, u32 address, StepOf) {
    load_matrices(words, address);
  }
};

// A quad of nibbles is one 16-bit element, so the transposing load delivers it as it is.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kAcrossRows, 2, true> {
  const u32 offset;
  u32 words[4];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row, depth + lane.index)) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
    load_matrices_transposed(words, Tile<Payload>::step(address, 0, depth));
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const { return {words[depth / 8 % 4], 4 * slot}; }
};

template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kAcrossRows, 4, true> {
  const u32 offset, selector;
  u32 words[4];

  static DOTOPT_INLINE u32 line(Lane lane) {
    const u32 matrix = lane.index / 8, within = lane.index % 8;
    return matrix / 2 * 16 + (first_of_four_lines(within / 2) ^ matrix % 2 * 2) + within % 2;
  }
  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row, depth + line(lane))),
        selector(lane.pair < 2 ? 0x6420 : 0x2064) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
    load_matrices_transposed(words, Tile<Payload>::step(address, 0, depth));
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32* two = &words[depth / 16 % 2 * 2];
    return {pick_bytes(two[0], two[1], selector + slot / 2 * 0x1111), slot % 2 * 4};
  }
};

// The positions of a 2:4 operand's kept values. The sparse instruction takes those of a part from
// one lane of a quad, with two slots to a register, and that is how they are stored.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kPositions, 2, false> {
  const u32 offset;
  u32 words[2];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row + kQuadRows * lane.quad,
                                     depth + kPartDepth<Feed> * lane.pair)) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
    load_shared<2>(words, Tile<Payload>::step(address, 0, depth));
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32) const { return {rising_positions(words[slot / 2])}; }
};

}  // namespace dotopt
