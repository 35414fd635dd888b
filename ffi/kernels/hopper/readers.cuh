// From a tile of stored codes to the lanes that wgmma wants them in, with no repacking.
//
// A warp reads 32 rows by 32 of depth at a time: a chunk. wgmma fixes which depths a lane holds
// (2 * lane.pair and the next, of every eight) but not which rows, so every reader gives a lane
// four adjacent rows, its quad. Scales then load, and results store, as vectors.
//
// codes(slot, octet) returns the two codes of one row of the quad, each in the low bits of a half.
#pragma once

#include "hopper/tile.cuh"
#include "ptx/arithmetic.cuh"

namespace dotopt {

constexpr u32 kQuadRows = 4;
constexpr u32 kWarpRows = 32;
constexpr u32 kChunkDepth = 32;
constexpr u32 kChunkOctets = kChunkDepth / 8;

struct Lane {
  u32 index;
  u32 quad;
  u32 pair;
  DOTOPT_INLINE explicit Lane(u32 index) : index(index), quad(index / 4), pair(index % 4) {}
};

// Slot s of a quad holds its row s ^ twist. Where rows are lines, the twist puts the eight rows
// that a warp reads together on eight different phases of the swizzle.
template <class Feed>
DOTOPT_INLINE constexpr u32 twist(u32 quad) {
  return Feed::kDepthContiguous ? quad / 2 % kQuadRows : 0;
}

template <class Feed>
DOTOPT_INLINE constexpr u32 first_slot_row(u32 quad) {
  return quad * kQuadRows + twist<Feed>(quad);
}

template <class Feed, bool kDepthContiguous = Feed::kDepthContiguous, u32 kBits = Feed::kBits,
          bool kWholeWords = Feed::kReadsWholeWords>
struct Reader;

// A quad of nibbles is one 16-bit element, so the transposing load delivers it as it is.
template <class Feed>
struct Reader<Feed, false, 4, false> {
  u32 words[kChunkOctets];

  static DOTOPT_INLINE u32 offset(u32 row, u32 depth, Lane lane) {
    return Tile<Feed>::offset(row, depth + lane.index);
  }
  DOTOPT_INLINE void load(u32 address, u32 depth) {
    load_matrices_transposed(words, Tile<Feed>::step(address, 0, depth));
  }
  DOTOPT_INLINE u32 codes(u32 slot, u32 octet, Lane) const { return words[octet] >> 4 * slot; }
};

// A wider quad is one or two words, loaded from each of the pair's two lines.
template <class Feed, u32 kBits>
struct Reader<Feed, false, kBits, false> {
  static constexpr u32 kQuadWords = kBits / 8;
  u32 words[kChunkOctets][2][kQuadWords];

  static DOTOPT_INLINE u32 offset(u32 row, u32 depth, Lane lane) {
    return Tile<Feed>::offset(row + kQuadRows * lane.quad, depth + 2 * lane.pair);
  }
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 octet = 0; octet < kChunkOctets; ++octet) {
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        load_shared<kQuadWords>(words[octet][half],
                                Tile<Feed>::step(address, 0, depth + 8 * octet + half));
      }
    }
  }
  DOTOPT_INLINE u32 codes(u32 slot, u32 octet, Lane) const {
    const u32 word = slot * kBits / 32, byte = slot * kBits / 8 % 4;
    const u32 selector = (kBits == 8 ? 0x4400 : 0x5410) + 0x1111 * byte;
    return pick_bytes(words[octet][0][word], words[octet][1][word], selector);
  }
};

// A lane takes whole words along the depth, and pairs each code of a word's low half with the same
// code of its high half. For 16-bit codes that is wgmma's order. For narrower ones it is not, and
// the right operand must have been reordered to match: see reorder_tile.cuh.
template <class Feed, u32 kBits>
struct Reader<Feed, true, kBits, true> {
  static constexpr u32 kWordOctets = 16 / kBits;  // what the four words of a quad's lanes cover
  // 16-bit codes are loaded two slots by two octets, which is one wgmma's operand as it stands.
  static constexpr u32 kLoadSlots = kBits == 16 ? 2 : 4;
  static constexpr u32 kLoadOctets = 4 / kLoadSlots * kWordOctets;
  u32 words[kChunkOctets / kLoadOctets][kQuadRows / kLoadSlots][4];

  static DOTOPT_INLINE u32 offset(u32 row, u32 depth, Lane lane) {
    const u32 quad = lane.index % 8, matrix = lane.index / 8;
    return Tile<Feed>::offset(row + (first_slot_row<Feed>(quad) ^ matrix % kLoadSlots),
                              depth + matrix / kLoadSlots * kWordOctets * 8);
  }
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 octet = 0; octet < kChunkOctets; octet += kLoadOctets) {
#pragma unroll
      for (u32 slot = 0; slot < kQuadRows; slot += kLoadSlots) {
        load_matrices(words[octet / kLoadOctets][slot / kLoadSlots],
                      Tile<Feed>::step(address, slot, depth + 8 * octet));
      }
    }
  }
  DOTOPT_INLINE u32 codes(u32 slot, u32 octet, Lane) const {
    const u32 matrix = octet % kLoadOctets / kWordOctets * kLoadSlots + slot % kLoadSlots;
    return words[octet / kLoadOctets][slot / kLoadSlots][matrix] >> kBits * (octet % kWordOctets);
  }
};

// In wgmma's own order a lane needs one byte of every word, so a quad's lanes all load the same.
template <class Feed>
struct Reader<Feed, true, 4, false> {
  u32 words[kQuadRows][kChunkOctets];

  static DOTOPT_INLINE u32 offset(u32 row, u32 depth, Lane lane) {
    return Tile<Feed>::offset(row + first_slot_row<Feed>(lane.quad), depth);
  }
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 slot = 0; slot < kQuadRows; ++slot) {
      load_shared<4>(words[slot], Tile<Feed>::step(address, slot, depth));
    }
  }
  DOTOPT_INLINE u32 codes(u32 slot, u32 octet, Lane lane) const {
    const u32 two_bytes =
        pick_bytes(words[slot][octet & ~1u], words[slot][octet | 1], 0x40 + 0x11 * lane.pair);
    // byte * 0x1001 has the byte's high nibble at bit 16. dp2a selects and multiplies at once.
    return dot_halves_with_bytes(0x1001u << 16 * (octet % 2), two_bytes);
  }
};

template <class Feed>
struct Reader<Feed, true, 8, false> {
  u32 words[kQuadRows][kChunkOctets];

  static DOTOPT_INLINE u32 offset(u32 row, u32 depth, Lane lane) {
    return Tile<Feed>::offset(row + first_slot_row<Feed>(lane.quad), depth + lane.pair / 2 * 4);
  }
  DOTOPT_INLINE void load(u32 address, u32 depth) {
#pragma unroll
    for (u32 slot = 0; slot < kQuadRows; ++slot) {
#pragma unroll
      for (u32 octet = 0; octet < kChunkOctets; ++octet) {
        const u32 sixteen = Tile<Feed>::step(address, slot, depth + octet / 2 * 16);
        load_shared<1>(&words[slot][octet], sixteen + octet % 2 * 8);
      }
    }
  }
  DOTOPT_INLINE u32 codes(u32 slot, u32 octet, Lane lane) const {
    return pick_bytes(words[slot][octet], 0, 0x1100 + 0x2222 * (lane.pair % 2));
  }
};

}  // namespace dotopt
