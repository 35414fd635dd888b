// The host's twin of the TMA load in ffi/kernels/ptx/memory.cuh, without the swizzle.
#pragma once

#include "types.cuh"

namespace dotopt {

inline thread_local struct {
  u32 x;
} blockIdx, threadIdx;
inline thread_local u8 shared_memory[1 << 18];

struct Barrier {};

struct TensorMap {
  const u8* first;
  i64 shape[3], byte_strides[2], box[2];
};

template <bool, u32>
void load_box(u32 to, const TensorMap& map, i32 first_byte, i32 first_line, i32 outer, Barrier) {
  const auto inside = [&](i64 at, int dimension) { return 0 <= at && at < map.shape[dimension]; };
  for (i64 line = first_line; line < first_line + map.box[1]; ++line) {
    for (i64 byte = first_byte; byte < first_byte + map.box[0]; ++byte) {
      const i64 offset = byte + line * map.byte_strides[0] + outer * map.byte_strides[1];
      const bool is_read = inside(byte, 0) && inside(line, 1) && inside(outer, 2);
      shared_memory[to++] = is_read ? map.first[offset] : 0;
    }
  }
}

}  // namespace dotopt
