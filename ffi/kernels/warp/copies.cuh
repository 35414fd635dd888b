// Copies an operand's payloads into a stage. All of a block's threads do, 16 bytes at a time.
#pragma once

#include "dot/tile.cuh"
#include DOTOPT_LAYER(copy)

namespace dotopt {

// `Payload::Array` has what a tensor map would say. Bytes outside the array arrive as zeros.
template <class Payload, u32 kThreads>
class Copy {
  using Array = typename Payload::Array;
  using Stored = Tile<Payload>;
  static constexpr u32 kPieceBytes = 16, kLinePieces = Payload::kLineBytes / kPieceBytes;
  // The threads lie over the tile as a box, which takes steps along the lines and across them.
  static constexpr u32 kAlong = smaller(kLinePieces & -kLinePieces, kThreads),
                       kAcross = kThreads / kAlong;
  static constexpr u32 kStepsAlong = kLinePieces / kAlong;
  static constexpr u32 kPieces = kStepsAlong * ceil_div(Payload::kLoadedLines, kAcross);

 public:
  DOTOPT_INLINE Copy(u32 thread, const u8* array, u32 outer)
      : byte_(thread % kAlong * kPieceBytes),
        line_(thread / kAlong),
        outer_(outer),
        array_(array) {}

  DOTOPT_INLINE void start(u32 stage, u32 free, u32 depth, bool is_wanted) {
    const auto origin = Stored::origin(free, depth);
    for_each(stage, [&](Piece& piece, u32 to, u32 byte, u32 line) {
      // Within a run the steps are constants, which the loads take as offsets.
      const u32 later_bytes = Array::kHasRuns ? 0 : byte, later_lines = Array::kHasRuns ? 0 : line;
      const Corner at =
          origin.corner(outer_, byte_ + byte - later_bytes, line_ + line - later_lines);
      const u8* from =
          array_ + at.outer * Array::kMatrixStride + at.line * Array::kLineStride + at.byte;
      piece.start<Array::kLineBytes % kPieceBytes>(
          to, from + (later_lines * Array::kLineStride + later_bytes),
          bytes_inside(at.byte + later_bytes, at.line + later_lines, at.outer), is_wanted);
    });
  }

  DOTOPT_INLINE void finish(u32 stage) {
    for_each(stage,
             [](Piece& piece, u32 to, u32, u32) { piece.finish<Payload::kSwizzleMask>(to); });
  }

 private:
  template <class Visit>
  DOTOPT_INLINE void for_each(u32 stage, Visit visit) {
    const u32 first = stage + Payload::kTileOffset + Stored::offset_in_line(line_, byte_);
#pragma unroll
    for (u32 i = 0; i < kPieces; ++i) {
      const u32 byte = i % kStepsAlong * kAlong * kPieceBytes, line = i / kStepsAlong * kAcross;
      if (line + kAcross > Payload::kLoadedLines && line + line_ >= Payload::kLoadedLines) continue;
      visit(pieces_[i], Stored::step(first, Stored::offset_in_line(line, byte)), byte, line);
    }
  }

  // A coordinate before the array's start is a large number here.
  static DOTOPT_INLINE u32 bytes_inside(u32 byte, u32 line, u32 outer) {
    const bool is_inside =
        (!Array::kHasEdgeAlong || byte < Array::kLineBytes) &&
        (!Array::kHasEdgeAcross || line < Array::kLines) &&
        ((Array::kMatrices == 1 && !Array::kHasRuns) || outer < Array::kMatrices);
    if (!is_inside) return 0;
    return Array::kLineBytes % kPieceBytes ? smaller(Array::kLineBytes - byte, kPieceBytes)
                                           : kPieceBytes;
  }

  const u32 byte_, line_, outer_;
  const u8* const array_;
  Piece pieces_[kPieces];
};

// All the payloads of an operand, for one tile of the result.
template <class Payloads, u32 kThreads>
struct Copies;

template <class... Payloads, u32 kThreads>
struct Copies<List<Payloads...>, kThreads> : Copy<Payloads, kThreads>... {
  template <class Buffers>
  DOTOPT_INLINE Copies(u32 thread, const u8* const* arrays, const Buffers& buffers)
      : Copy<Payloads, kThreads>(thread, arrays[Payloads::kMap], Payloads::outer(buffers))... {}

  DOTOPT_INLINE void start(u32 stage, u32 free, u32 depth, bool is_wanted) {
    (Copy<Payloads, kThreads>::start(stage, free, depth, is_wanted), ...);
  }
  DOTOPT_INLINE void finish(u32 stage) { (Copy<Payloads, kThreads>::finish(stage), ...); }
};

}  // namespace dotopt
