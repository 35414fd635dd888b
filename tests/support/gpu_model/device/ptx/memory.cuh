// The model's twin of ffi/kernels/ptx/memory.cuh.
#pragma once

#include "accesses.h"
#include "ptx/barrier.cuh"

namespace dotopt {

// Mirrored in launcher.py.
struct alignas(64) TensorMap {
  const u8* first;
  i64 element_bytes, swizzle_bytes;
  i64 shape[3], byte_strides[2], box[3];
};

}  // namespace dotopt

namespace model {

void load_box(u32 to, const dotopt::TensorMap& map, const i32 (&corner)[3], u32 barrier,
              u32 multicast_mask);
void await_copies(u32 pending);

}  // namespace model

namespace dotopt {

template <bool kReadOnce, u32 kBlocks>
void load_box(u32 to, const TensorMap& map, i32 byte, i32 line, i32 outer, Barrier done) {
  model::load_box(to, map, {byte, line, outer}, done.address, kBlocks > 1 ? (1 << kBlocks) - 1 : 0);
}

void copy_async(u32 to, const u8* from, u32 count, bool condition, MODEL_SITE);
void commit_copies();

template <u32 kPending>
void await_copies() {
  model::await_copies(kPending);
}

inline void prefetch(const TensorMap&) {}

inline u32 load_shared_volatile(u32 from, MODEL_SITE) { return load_shared_mergeable(from, site); }

void load_matrices(u32* words, u32 line, MODEL_SITE);
void load_matrices_transposed(u32* words, u32 line, MODEL_SITE);
void store_matrices(u32 line, const u32 (&words)[4], MODEL_SITE);

u32 address_in_block(u32 address, u32 rank);
void arrive_in_block(Barrier barrier, u32 rank);
void push_to_block(u32 rank, u32 to, const u32 (&words)[4], Barrier received);

}  // namespace dotopt
