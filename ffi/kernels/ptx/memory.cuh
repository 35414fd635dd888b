// Moving data into, out of and between shared memories, by 32-bit shared address.
#pragma once

#include "ptx/barrier.cuh"

namespace dotopt {

// The swizzle works on address bits, so tiles must start on its period.
extern __shared__ __align__(1024) u8 shared_memory[];

DOTOPT_INLINE u32 shared_start() { return __cvta_generic_to_shared(shared_memory); }

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// kReadOnce lets L2 drop the lines first, which keeps the other operand there.
// The box goes to the same address in each of the first kBlocks of the cluster.
template <bool kReadOnce, u32 kBlocks>
DOTOPT_INLINE void load_box(u32 to, const TensorMap& map, i32 byte, i32 line, i32 outer,
                            Barrier done) {
  u64 policy;
  if constexpr (kReadOnce) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
#define DOTOPT_LOAD_BOX(multicast, mask)                                                      \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
      ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], " mask "%7;" ::"r"(to),                \
      "l"(&map), "r"(byte), "r"(line), "r"(outer), "r"(done.address),                         \
      "h"(u16((1 << kBlocks) - 1)), "l"(policy)                                               \
      : "memory")
  if constexpr (kBlocks > 1) {
    DOTOPT_LOAD_BOX(".multicast::cluster", "%6, ");
  } else {
    DOTOPT_LOAD_BOX("", "");
  }
#undef DOTOPT_LOAD_BOX
}

// Sixteen bytes, of which the first `count` are read and the rest are zero. The condition is a
// predicate, since a branch would keep ptxas from mixing the copies with other work.
DOTOPT_INLINE void copy_async(u32 to, const u8* from, u32 count, bool condition) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0;"
      "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }" ::"r"(to),
      "l"(from), "r"(count), "r"(u32(condition))
      : "memory");
}

// This thread's copies since the last call become one group.
DOTOPT_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until all but this thread's latest kPending groups have landed.
template <u32 kPending>
DOTOPT_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

DOTOPT_INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

template <int kWords>
DOTOPT_INLINE void load_shared(u32* words, u32 from) {
  if constexpr (kWords == 1) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(from) : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(from)
                 : "memory");
  } else {
    static_assert(kWords == 4, "a lane loads one, two or four words");
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(from)
                 : "memory");
  }
}

// The compiler may merge equal loads, and move one as far as its address and its uses allow.
DOTOPT_INLINE u32 load_shared_mergeable(u32 from) {
  u32 word;
  asm("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from));
  return word;
}

DOTOPT_INLINE u32 load_shared_volatile(u32 from) {
  u32 word;
  asm volatile("ld.volatile.shared.b32 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
  return word;
}

DOTOPT_INLINE void store_shared(u32 to, u32 word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word) : "memory");
}

DOTOPT_INLINE void store_shared(u32 to, const u32 (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}

// In PTX, since the compiler may break a plain assignment up into one store for each element.
template <class Word>
DOTOPT_INLINE void store_global(Word* to, const Vector<Word, 4>& words) {
  const Word* w = words.at;
  if constexpr (sizeof(Word) == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]),
                 "r"(w[2]), "r"(w[3]));
  } else if constexpr (sizeof(Word) == 2) {
    asm volatile("st.global.v4.b16 [%0], {%1, %2, %3, %4};" ::"l"(to), "h"(w[0]), "h"(w[1]),
                 "h"(w[2]), "h"(w[3]));
  } else {
    asm volatile("st.global.v4.b8 [%0], {%1, %2, %3, %4};" ::"l"(to), "h"(u16(w[0])),
                 "h"(u16(w[1])), "h"(u16(w[2])), "h"(u16(w[3])));
  }
}

// Four 8 x 8 matrices of 16-bit elements. Lane l names line l % 8 of matrix l / 8.
DOTOPT_INLINE void load_matrices(u32* words, u32 line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(line)
               : "memory");
}

DOTOPT_INLINE void load_matrices_transposed(u32* words, u32 line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(line)
               : "memory");
}

DOTOPT_INLINE void store_matrices(u32 line, const u32 (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(line),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

DOTOPT_INLINE u32 address_in_block(u32 address, u32 rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

DOTOPT_INLINE void arrive_in_block(Barrier barrier, u32 rank) {
  asm volatile(
      "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(barrier.address, rank))
      : "memory");
}

// Stores into block `rank` of the cluster, and counts the bytes on that block's barrier.
DOTOPT_INLINE void push_to_block(u32 rank, u32 to, const u32 (&words)[4], Barrier received) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address_in_block(to, rank)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
      "r"(address_in_block(received.address, rank))
      : "memory");
}

}  // namespace dotopt
