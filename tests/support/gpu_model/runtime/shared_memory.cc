// Loads and stores of shared memory, each checked against what last touched the same words.
#include <cstring>

#include "runtime/meeting.h"

namespace model {
namespace {

// As on an H100: the first KiB is the system's, and an address holds its block's rank.
constexpr u32 kFirstAddress = 1024, kRankShift = 24;

inline bool is_for_another_lane(const Word& word) {
  return word.state == Word::kCopied && word.written == own_warp().now() &&
         word.lane != running->lane;
}

[[noreturn]] void fail_after_write(const Word& word, u32 offset, const Clock& known,
                                   const char* what) {
  if (word.state == Word::kBarrier) fail("has %s touch the mbarrier at %u", what, offset);
  if (word.state == Word::kInFlight || word.state == Word::kLanded) {
    fail("races: %s at %u of shared memory has not waited for TMA, cp.async or st.async", what,
         offset);
  }
  const std::string writer = name(cluster->warps[agent_warp(word.written.agent)]);
  if (word.state == Word::kCopied && (!known.knows(word.written) || is_for_another_lane(word))) {
    fail(
        "races: %s at %u of shared memory has no barrier after the wait for cp.async by %s lane %u",
        what, offset, writer.c_str(), word.lane);
  }
  if (known.knows(word.written)) {
    fail("has no fence.proxy.async between a store by %s and %s at %u of shared memory",
         writer.c_str(), what, offset);
  }
  fail("races: %s at %u of shared memory is not ordered after a store by %s", what, offset,
       writer.c_str());
}

inline void check_after_write(const Word& word, u32 offset, const Clock& known, Proxy proxy,
                              const char* what) {
  const bool needs_fence =
      proxy == Proxy::kAsync && (word.state == Word::kStored || word.state == Word::kCopied);
  if (word.state == Word::kInFlight || word.state == Word::kBarrier || is_for_another_lane(word) ||
      !known.knows(word.written, needs_fence ? kFencedStores : kAccesses)) {
    fail_after_write(word, offset, known, what);
  }
}

void write_shared(u32 offset, const u32* values, u32 count, const char* what) {
  SharedMemory& shared = *own_block().shared;
  for (u32 at = offset / 4; at < offset / 4 + count; ++at, ++values) {
    Word& word = shared.words[at];
    // Threads whose index is clamped store the same value, in any order.
    const bool repeats = word.state == Word::kStored && shared.data[at] == *values && !word.readers;
    if (!repeats) check_overwrite(own_block(), 4 * at, 4, Proxy::kGeneric, what);
    word = {Word::kStored, 0, own_warp().now()};
    shared.data[at] = *values;
  }
}

// Lane l names line l % 8 of matrix l / 8. Of each matrix, it holds word l % 4 of line l / 4.
struct Matrices {
  u32 line;
  u32 words[4];
};

void load_four_matrices(u32* words, u32 line, bool transposes, Site site) {
  Matrices own{shared_offset(line, 16, 16, "ldmatrix")};
  meet(transposes ? "ldmatrix.trans" : "ldmatrix", ~0u, own, [&](auto of) {
    u16 lines[kWarpLanes][8];
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      note_access(site, lane, of(lane).line, 4, false);
      memcpy(lines[lane],
             read_shared(of(lane).line, 16, own_warp().clock, Proxy::kGeneric, "ldmatrix"), 16);
    }
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      for (u32 matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](u32 row, u32 column) -> u32 {
          return transposes ? lines[8 * matrix + column][row] : lines[8 * matrix + row][column];
        };
        const u32 row = lane / 4, column = lane % 4 * 2;
        of(lane).words[matrix] = element(row, column) | element(row, column + 1) << 16;
      }
    }
  });
  memcpy(words, own.words, sizeof own.words);
}

}  // namespace

u32 shared_offset(u32 address, u32 bytes, u32 alignment, const char* what) {
  const i64 offset = i64(address) - dotopt::shared_start();
  if (offset < 0 || offset + bytes > launch->shared_bytes) {
    fail("has %s of %u bytes at %lld, outside the %u bytes of shared memory", what, bytes, offset,
         launch->shared_bytes);
  }
  if (offset & (alignment - 1)) {
    fail("has %s at %lld of shared memory, misaligned for %u bytes", what, offset, alignment);
  }
  return offset;
}

Block& peer(u32 rank, const char* what) {
  if (rank >= cluster->blocks.size()) fail("%s in rank %u, outside the cluster", what, rank);
  Block& block = cluster->blocks[rank];
  if (!block.live_warps) fail("%s in block %u, which has exited", what, block.number);
  return block;
}

const u32* read_shared(u32 offset, u32 bytes, const Clock& known, Proxy proxy, const char* what) {
  const Warp& warp = own_warp();
  SharedMemory& shared = *warp.block->shared;
  u32* times = &shared.read_times[warp.number * shared.data.size()];
  const u32 now = warp.now().time;
  for (u32 at = offset / 4; at < (offset + bytes) / 4; ++at) {
    check_after_write(shared.words[at], 4 * at, known, proxy, what);
    shared.words[at].readers |= 1u << warp.number;
    times[at] = now;
  }
  return &shared.data[offset / 4];
}

void check_overwrite(Block& block, u32 offset, u32 bytes, Proxy proxy, const char* what) {
  const SharedMemory& shared = *block.shared;
  const Clock& known = own_warp().clock;
  for (u32 at = offset / 4; at < (offset + bytes) / 4; ++at) {
    check_after_write(shared.words[at], 4 * at, known, proxy, what);
    for_lanes(shared.words[at].readers, [&](u32 number) {
      const Warp& reader = block.warps[number];
      if (known.knows({reader.agent, shared.read_times[number * shared.data.size() + at]})) return;
      fail("races: %s at %u of shared memory is not ordered after a read by %s", what, 4 * at,
           name(reader).c_str());
    });
  }
}

void load_shared(u32* words, u32 from, u32 count, Site site) {
  count_step();
  const u32 bytes = 4 * count, offset = shared_offset(from, bytes, bytes, "a load");
  note_access(site, running->lane, offset, count, false);
  const u32* found = read_shared(offset, bytes, own_warp().clock, Proxy::kGeneric, "a load");
  for (u32 i = 0; i < count; ++i) words[i] = found[i];
}

void store_shared(u32 to, const u32* words, u32 count, Site site) {
  count_step();
  const u32 offset = shared_offset(to, 4 * count, 4 * count, "a store");
  note_access(site, running->lane, offset, count, true);
  write_shared(offset, words, count, "a store");
}

}  // namespace model

using namespace model;

u32 dotopt::shared_start() { return address_in_block(kFirstAddress, own_block().rank); }

u32 dotopt::address_in_block(u32 address, u32 rank) {
  return address % (1 << kRankShift) | rank << kRankShift;
}

u32 dotopt::load_shared_mergeable(u32 from, Site site) {
  u32 word;
  model::load_shared(&word, from, 1, site);
  return word;
}

void dotopt::load_matrices(u32* words, u32 line, Site site) {
  load_four_matrices(words, line, false, site);
}

void dotopt::load_matrices_transposed(u32* words, u32 line, Site site) {
  load_four_matrices(words, line, true, site);
}

void dotopt::store_matrices(u32 line, const u32 (&words)[4], Site site) {
  Matrices own{shared_offset(line, 16, 16, "stmatrix"), {words[0], words[1], words[2], words[3]}};
  meet("stmatrix", ~0u, own, [&](auto of) {
    for (u32 lane = 0; lane < kWarpLanes; ++lane) {
      u32 values[4];
      for (u32 i = 0; i < 4; ++i) values[i] = of(lane % 8 * 4 + i).words[lane / 8];
      note_access(site, lane, of(lane).line, 4, true);
      write_shared(of(lane).line, values, 4, "stmatrix");
    }
  });
}

// It covers every store that is ordered before it, whichever warp made it.
void dotopt::fence_for_async_readers() {
  Warp& warp = own_warp();
  for (const Warp& writer : cluster->warps) {
    warp.clock.learn({writer.agent + kFencedStores, warp.clock.time(writer.agent)});
  }
  warp.tick();
}
