// From a tile of stored codes to the lanes that the tensor cores want them in, with no repacking.
//
// A reader is made for a warp's first row and first depth. load(address, depth) fetches a chunk:
// the warp's rows by 32 of depth. codes(slot, depth) is then one register of the part at that
// depth.
#pragma once

#include "dot/lanes.cuh"
#include "dot/tile.cuh"
#include DOTOPT_LAYER(memory)
#include DOTOPT_LAYER(shuffle)

namespace dotopt {

struct Element {
  u32 free, depth;
};

template <class Feed, class Payload, ReaderKind kKind = Payload::kReader,
          u32 kValues = Feed::kValues, bool kNibbles = Payload::kBits == 4>
struct Reader;

// With four values to a register, lines eight apart would share banks. So the last two lanes of a
// quad load their second two lines first, and the selector that interleaves them swaps them back.
DOTOPT_INLINE u32 first_of_four_lines(u32 pair) { return 4 * pair + pair / 2 * 2; }

}  // namespace dotopt
