// Loads an operand's payloads by TMA.
#pragma once

#include "dot/tile.cuh"
#include "ptx/memory.cuh"

namespace dotopt {

// TMA fills what lies outside the array with zero bytes, and is slow at it. So lines that no
// tile has are not loaded at all: what stays in them reaches only sums that are never stored.
// Blocks that share the tile take turns, and each box goes to all of them.
template <class Payload>
DOTOPT_INLINE void load_boxes(u32 stage, const TensorMap& map, u32 outer, u32 free, u32 depth,
                              Barrier done) {
  constexpr u32 kWidth = Tile<Payload>::kWidth;
  const auto origin = Tile<Payload>::origin(free, depth);
  u32 box = 0;
#pragma unroll
  for (u32 line = 0; line < Payload::kLoadedLines; line += Payload::kBoxLines) {
#pragma unroll
    for (u32 byte = 0; byte < Payload::kLineBytes; byte += kWidth, ++box) {
      if (box % Payload::kSharers != blockIdx.x % Payload::kSharers) continue;
      const Corner at = origin.corner(outer, byte, line);
      load_box<Payload::kReadOnce, Payload::kSharers>(
          stage + Payload::kTileOffset + byte / kWidth * Tile<Payload>::kPanelBytes + line * kWidth,
          map, at.byte, at.line, at.outer, done);
    }
  }
}

// All the payloads of an operand, for one tile of the result.
template <class Payloads>
class Tiles;

template <class... Payloads>
class Tiles<List<Payloads...>> {
 public:
  static constexpr u32 kLoadedBytes = ((Payloads::kLoadedLines * Payloads::kLineBytes) + ...);

  template <class Buffers>
  DOTOPT_INLINE explicit Tiles(const Buffers& buffers) : outer_{Payloads::outer(buffers)...} {}

  // For one lane.
  DOTOPT_INLINE void load(u32 stage, const TensorMap* const* maps, u32 free, u32 depth,
                          Barrier done) const {
    (load_boxes<Payloads>(stage, *maps[Payloads::kMap], outer_[Payloads::kNumber], free, depth,
                          done),
     ...);
  }

 private:
  const u32 outer_[sizeof...(Payloads)];  // which matrix of a batch or a stack
};

}  // namespace dotopt
