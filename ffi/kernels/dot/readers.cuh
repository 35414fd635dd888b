// The readers that serve every target. An instruction layer has those that depend on it.
#pragma once

#include "dot/reader.cuh"
#include DOTOPT_LAYER(readers)

namespace dotopt {

// A quad of bytes or wider codes is whole words, loaded from each of the pair's two lines.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kAcrossRows, 2, false> {
  static constexpr u32 kBits = Payload::kBits, kQuadWords = kBits / 8;
  const u32 offset;
  u32 words[4][2][kQuadWords];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row + kQuadRows * lane.quad, depth + 2 * lane.pair)) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 part = 0; part < 4; ++part) {
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        load_shared<kQuadWords>(words[part][half],
                                Tile<Payload>::step(address, 0, depth + 8 * part + half));
      }
    }
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32 part = depth / 8 % 4, word = slot * kBits / 32, byte = slot * kBits / 8 % 4;
    if constexpr (kBits == 32) return {words[part][0][word], 0, words[part][1][word]};
    const u32 selector = (kBits == 8 ? 0x4400 : 0x5410) + 0x1111 * byte;
    return {pick_bytes(words[part][0][word], words[part][1][word], selector)};
  }
};

// Four lines of a quad of bytes, transposed in two rounds.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kAcrossRows, 4, false> {
  const u32 offset, selector;
  u32 words[2][4];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row + kQuadRows * lane.quad,
                                     depth + first_of_four_lines(lane.pair))),
        selector(lane.pair < 2 ? 0x5410 : 0x1054) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 line = 0; line < 8; ++line) {
      load_shared<1>(&words[line / 4][line % 4],
                     Tile<Payload>::step(address, 0, depth + line / 4 * 16 + line % 4));
    }
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32* four = words[depth / 16 % 2];
    const u32 two_rows = slot < 2 ? 0x5140 : 0x7362;
    return {pick_bytes(pick_bytes(four[0], four[1], two_rows),
                       pick_bytes(four[2], four[3], two_rows), selector + slot % 2 * 0x2222)};
  }
};

// A lane takes whole words along the depth. If its codes are as wide as the values, that is the
// instruction's order. If they are narrower it is WordOrder, which the right operand must be in
// too.
template <class Feed, class Payload, u32 kValues, bool kNibbles>
struct Reader<Feed, Payload, ReaderKind::kWholeWords, kValues, kNibbles> {
  static constexpr u32 kWordCodes = 32 / Payload::kBits, kWordParts = kWordCodes / kValues;
  static constexpr u32 kRunDepth = 4 * kWordCodes;  // what the words of a quad's lanes cover
  // Where rows are lines, two slots by two parts are one instruction's operand as they stand.
  static constexpr u32 kLoadSlots = Payload::kDepthContiguous && kWordParts == 1 ? 2 : 4;
  static constexpr u32 kLoadDepth = 4 / kLoadSlots * kRunDepth;
  const u32 offset;
  u32 words[kChunkDepth / kLoadDepth][kQuadRows / kLoadSlots][4];

  using Words = FourWords<Payload>;
  static DOTOPT_INLINE Element word(u32 number) {
    return {number % kLoadSlots, number / kLoadSlots * kRunDepth};
  }
  static DOTOPT_INLINE u32 first_offset(u32 row, u32 depth, Lane lane) {
    if constexpr (!Payload::kDepthContiguous) {
      return Tile<Payload>::offset(row + kQuadRows * lane.quad, depth + kWordCodes * lane.pair);
    }
    return Words::first_offset(lane, [&](u32 quad, u32 number) -> Element {
      return {row + (first_slot_row<Feed>(quad) ^ word(number).free), depth + word(number).depth};
    });
  }
  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane) : offset(first_offset(row, depth, lane)) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 within = 0; within < kChunkDepth; within += kLoadDepth) {
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; slot += kLoadSlots) {
        u32* to = words[within / kLoadDepth][slot / kLoadSlots];
        const u32 from = Tile<Payload>::step(address, slot, depth + within);
        Payload::kDepthContiguous ? Words::load(to, from, word) : load_shared<4>(to, from);
      }
    }
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32 matrix = depth % kLoadDepth / kRunDepth * kLoadSlots + slot % kLoadSlots;
    return {words[depth % kChunkDepth / kLoadDepth][slot / kLoadSlots][matrix],
            depth / kPartDepth<Feed> % kWordParts * Payload::kBits};
  }
};

// Nibbles along the depth, in the instruction's own order. A lane needs one byte of every word, so
// a quad's lanes all load the same.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kSharedWords, 2, true> {
  const u32 offset, selector;
  u32 words[kQuadRows][4];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row + first_slot_row<Feed>(lane.quad), depth)),
        selector(0x40 + 0x11 * lane.pair) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 slot = 0; slot < kQuadRows; ++slot) {
      load_shared<4>(words[slot], Tile<Payload>::step(address, slot, depth));
    }
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32 part = depth / 8 % 4;
    const u32 two_bytes = pick_bytes(words[slot][part & ~1u], words[slot][part | 1], selector);
    // byte * 0x1001 has the byte's high nibble at bit 16. dp2a selects and multiplies at once.
    return {dot_halves_with_bytes(0x1001u << 16 * (part % 2), two_bytes)};
  }
};

// 32-bit codes along the depth. A lane's two lie side by side.
template <class Feed, class Payload>
struct Reader<Feed, Payload, ReaderKind::kWordPairs, 2, false> {
  const u32 offset;
  u32 words[kQuadRows][4][2];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(
            Tile<Payload>::offset(row + first_slot_row<Feed>(lane.quad), depth + 2 * lane.pair)) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
    pin(address);  // or all sixteen addresses would be kept in registers
#pragma unroll
    for (u32 i = 0; i < 4 * kQuadRows; ++i) {
      const u32 slot = i % kQuadRows, part = i / kQuadRows;
      load_shared<2>(words[slot][part], Tile<Payload>::step(address, slot, depth + 8 * part));
    }
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    return {words[slot][depth / 8 % 4][0], 0, words[slot][depth / 8 % 4][1]};
  }
};

// Any width up to 16 bits, and any packing. A code's place is the lane's own XOR a constant, so the
// compiler loads a word once for all the codes in it, and keeps only the shifts that the layout
// needs.
template <class Feed, class Payload, u32 kValues, bool kNibbles>
struct Reader<Feed, Payload, ReaderKind::kAnyLayout, kValues, kNibbles> {
  static constexpr u32 kTwistedRows = Feed::kTwisted ? kQuadRows - 1 : 0;
  static constexpr u32 kLaneBits =
      Tile<Payload>::plain_bit(~(kQuadRows - 1) % Feed::kTileExtent | kTwistedRows,
                               (Feed::kTileDepth - Feed::kSliceDepth) | 3 * kValues) %
      32;
  const u32 offset, bit;
  u32 words[kQuadRows][kChunkDepth / kPartDepth<Feed>][kValues];

  DOTOPT_INLINE Reader(u32 row, u32 depth, Lane lane)
      : offset(Tile<Payload>::offset(row + first_slot_row<Feed>(lane.quad),
                                     depth + kValues * lane.pair)),
        bit(Tile<Payload>::plain_bit(row + first_slot_row<Feed>(lane.quad),
                                     depth + kValues * lane.pair) &
            kLaneBits) {}
  DOTOPT_INLINE void load(u32 address, u32 depth) {
    pin(address);  // keeps these loads behind the wait for the stage
#pragma unroll
    for (u32 slot = 0; slot < kQuadRows; ++slot) {
#pragma unroll
      for (u32 i = 0; i < kChunkDepth / 4; ++i) {
        const u32 at = depth + i / kValues * kPartDepth<Feed> + i % kValues;
        words[slot][i / kValues][i % kValues] =
            load_shared_mergeable(Tile<Payload>::step(address, slot, at));
      }
    }
  }
  DOTOPT_INLINE Codes codes(u32 slot, u32 depth) const {
    const u32 shift = Tile<Payload>::plain_bit(slot, depth) % 8 & ~kLaneBits;
    const u32 first = two_codes(slot, depth, shift);
    if constexpr (kValues == 2) return {first, shift};
    return {pick_bytes(first, two_codes(slot, depth + 2, shift), 0x6420), shift};
  }
  DOTOPT_INLINE u32 two_codes(u32 slot, u32 depth, u32 shift) const {
    u32 aligned[2], selector = (Payload::kBits == 16 ? 0x5410 : 0x4400) ^ bit / 8 * 0x1111;
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const u32 step = Tile<Payload>::plain_bit(slot, depth + i) % 32;
      const u32 word = words[slot][depth % kChunkDepth / kPartDepth<Feed>][(depth + i) % kValues];
      aligned[i] = word >> ((bit ^ step) % 8 ^ shift);
      selector ^= step / 8 * 0x11 << 8 * i;
    }
    return pick_bytes(aligned[0], aligned[1], selector);
  }
};

// A reader for each of an operand's payloads.
template <class Feed, class Payloads = typename Feed::Payloads>
class Readers;

template <class Feed, class... Payloads>
class Readers<Feed, List<Payloads...>> {
  template <class Payload>
  struct Placed {
    Reader<Feed, Payload> reader;
    const u32 offset = keep(Payload::kTileOffset + reader.offset);
  };
  struct All : Placed<Payloads>... {
  } all_;

  template <class Payload>
  DOTOPT_INLINE Placed<Payload>& of() {
    return all_;
  }

 public:
  DOTOPT_INLINE Readers(u32 row, u32 depth, Lane lane)
      : all_{Placed<Payloads>{{row, depth, lane}}...} {}

  DOTOPT_INLINE void load(u32 stage, u32 depth) {
    (of<Payloads>().reader.load(stage + of<Payloads>().offset, depth), ...);
  }
  DOTOPT_INLINE Vector<Codes, sizeof...(Payloads), 4> codes(u32 slot, u32 depth) {
    return {{of<Payloads>().reader.codes(slot, depth)...}};
  }
  DOTOPT_INLINE u32 positions(u32 half, u32 depth) {
    return codes(2 * half, depth).at[sizeof...(Payloads) - 1].word;
  }
};

}  // namespace dotopt
