// The model's twin of ffi/kernels/ptx/memory.cuh.
#pragma once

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
void load_shared(u32* words, u32 from, u32 count);
void store_shared(u32 to, const u32* words, u32 count);
void store_global(void* to, const void* from, u32 bytes);
void await_copies(u32 pending);

}  // namespace model

namespace dotopt {

u32 shared_start();

template <bool kReadOnce, u32 kBlocks>
void load_box(u32 to, const TensorMap& map, i32 byte, i32 line, i32 outer, Barrier done) {
  model::load_box(to, map, {byte, line, outer}, done.address, kBlocks > 1 ? (1 << kBlocks) - 1 : 0);
}

void copy_async(u32 to, const u8* from, u32 count);
void commit_copies();

template <u32 kPending>
void await_copies() {
  model::await_copies(kPending);
}

inline void wait_for_copies() {}  // the block checks at its exit that they have landed

inline void prefetch(const TensorMap&) {}

template <int kWords>
void load_shared(u32* words, u32 from) {
  static_assert(kWords == 1 || kWords == 2 || kWords == 4, "a lane loads one, two or four words");
  model::load_shared(words, from, kWords);
}

u32 load_shared_volatile(u32 from);
inline u32 load_shared_mergeable(u32 from) { return load_shared_volatile(from); }

inline void store_shared(u32 to, u32 word) { model::store_shared(to, &word, 1); }
inline void store_shared(u32 to, const u32 (&words)[4]) { model::store_shared(to, words, 4); }

template <class Word>
void store_global(Word* to, const Vector<Word, 4>& words) {
  model::store_global(to, &words, sizeof words);
}

void load_matrices(u32* words, u32 line);
void load_matrices_transposed(u32* words, u32 line);
void store_matrices(u32 line, const u32 (&words)[4]);

u32 address_in_block(u32 address, u32 rank);
void arrive_in_block(Barrier barrier, u32 rank);
void push_to_block(u32 rank, u32 to, const u32 (&words)[4], Barrier received);

}  // namespace dotopt
