// Writes one tile of a padded or unpadded array, which is runs of copied bits and of zeros.
//
// Rows are contiguous, so nothing here knows of rows or of types. Places count bits, since XLA
// packs narrow types, with the first value lowest.
#pragma once

#include "types.cuh"
#include DOTOPT_LAYER(launch)
#include DOTOPT_LAYER(memory)
#include DOTOPT_LAYER(streaming)

namespace dotopt {

using Chunk = Vector<u64, 2>;
constexpr u32 kChunkBytes = sizeof(Chunk), kChunkBits = 8 * kChunkBytes;

struct Copy {
  const u8* from;
  u8* to;
  u64 from_bits, to_bits;
};

// A stretch of the result: copied up to `copied_end`, and zero from there up to `end`.
struct Run {
  u64 copied_end, end;
  u64 to_source;  // added to a place in the result, modulo 2^64

  static DOTOPT_INLINE Run between(u64 from_start, u64 from_size, u64 to_start, u64 to_size) {
    return {to_start + smaller(from_size, to_size), to_start + to_size, from_start - to_start};
  }
};

// The chunk that starts `shift` bits into `low`, and goes on in `high`.
DOTOPT_INLINE Chunk spliced(Chunk low, Chunk high, u32 shift) {
  const bool skips = shift >= 64;
  const u64 words[] = {skips ? low.at[1] : low.at[0], skips ? high.at[0] : low.at[1],
                       skips ? high.at[1] : high.at[0]};
  const u32 down = shift % 64;
  return {words[0] >> down | words[1] << 1 << (63 - down),
          words[1] >> down | words[2] << 1 << (63 - down)};
}

// A chunk in which a run or an array ends goes a byte at a time. A run has at most a few.
template <class Runs>
DOTOPT_INLINE void write_edge(const Copy& copy, const Runs& runs, u64 start) {
  const u64 end = smaller(start + kChunkBits, copy.to_bits);
  Run run{};
  u32 byte = 0;
#pragma unroll 1
  for (u64 place = start; place < end;) {
    if (place >= run.end) run = runs.at(place);
    const bool is_copied = place < run.copied_end;
    u32 count = smaller<u64>(8 - place % 8, (is_copied ? run.copied_end : run.end) - place);
    if (is_copied) {
      const u64 source = place + run.to_source;
      count = smaller<u32>(count, 8 - source % 8);
      byte |= (copy.from[source / 8] >> source % 8 & ((1u << count) - 1)) << place % 8;
    }
    place += count;
    if (place % 8 == 0 || place == end) {
      copy.to[(place - 1) / 8] = byte;
      byte = 0;
    }
  }
}

// One thread's chunks of a tile. Unless Config::kSplices, each run starts on a chunk in both
// arrays.
template <class Config>
struct ThreadChunks {
  static constexpr u32 kCount = Config::kLoads, kStrideBits = Config::kThreads * kChunkBits;
  static_assert(kCount < 32, "a mask has one bit for each chunk");

  const Copy& copy;
  u64 first;  // the place of the first in the result
  u64 sources[kCount] = {};
  u32 copied = 0, zeroed = 0;  // masks

  DOTOPT_INLINE u64 start(u32 i) const { return first + i * kStrideBits; }

  // Whether whole loads, which stay inside the source, give chunk i.
  DOTOPT_INLINE bool can_copy(u32 i, const Run& run) const {
    const u64 end = start(i) + kChunkBits, whole_chunks = copy.from_bits / kChunkBits * kChunkBits;
    return end <= run.copied_end && (!Config::kSplices || end + run.to_source <= whole_chunks);
  }

  DOTOPT_INLINE void mark_copied(u32 i, const Run& run) {
    sources[i] = start(i) + run.to_source;
    copied |= 1u << i;
  }

  // All the loads are in flight before the first store waits for one.
  DOTOPT_INLINE void write() const {
    Chunk low[kCount] = {}, high[kCount] = {};
#pragma unroll
    for (u32 i = 0; i < kCount; ++i) {
      const u8* from = copy.from + sources[i] / kChunkBits * kChunkBytes;
      if (copied >> i & 1) low[i] = load_read_only(from);
      // The next lane loads the same bytes, so memory is read once.
      if (Config::kSplices && sources[i] % kChunkBits) high[i] = load_read_only(from + kChunkBytes);
    }
#pragma unroll
    for (u32 i = 0; i < kCount; ++i) {
      const u32 shift = Config::kSplices ? sources[i] % kChunkBits : 0;
      u8* to = copy.to + first / 8 + i * (kStrideBits / 8);
      if ((copied | zeroed) >> i & 1) store_non_temporal(to, spliced(low[i], high[i], shift));
    }
  }
};

// `runs.at(place)` is the Run that holds a place of the result.
template <class Config, class Runs>
DOTOPT_INLINE void write_tile(const Copy& copy, const Runs& runs, u32 tile) {
  using Chunks = ThreadChunks<Config>;
  constexpr u32 kCount = Chunks::kCount;
  Chunks chunks{copy, u64(tile) * kCount * Chunks::kStrideBits + threadIdx.x * kChunkBits};
  if (chunks.first >= copy.to_bits) return;
  Run run = runs.at(chunks.first);

  // Most tiles lie inside one copied run, and need no test for each chunk.
  if (chunks.can_copy(kCount - 1, run)) {
#pragma unroll
    for (u32 i = 0; i < kCount; ++i) chunks.mark_copied(i, run);
    return chunks.write();
  }

  u32 edges = 0;
#pragma unroll
  for (u32 i = 0; i < kCount; ++i) {
    const u64 start = chunks.start(i);
    if (start >= copy.to_bits) continue;
    if (i > 0 && start >= run.end) run = runs.at(start);
    if (chunks.can_copy(i, run)) {
      chunks.mark_copied(i, run);
    } else if (start >= run.copied_end && start + kChunkBits <= run.end) {
      chunks.zeroed |= 1u << i;
    } else {
      edges |= 1u << i;
    }
  }
  chunks.write();
#pragma unroll 1
  for (u32 i = 0; edges >> i != 0; ++i) {
    if (edges >> i & 1) write_edge(copy, runs, chunks.start(i));
  }
}

// The first of `count` items for which `is_past` holds. It must hold from some item to the last.
template <class IsPast>
DOTOPT_INLINE u32 first_past(u32 count, IsPast is_past) {
  u32 low = 0, high = count - 1;
#pragma unroll 1
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (is_past(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace dotopt
