// mbarriers: arrivals, counts of bytes, and phases.
#include "runtime/machine.h"

namespace model {
namespace {

constexpr i32 kLargestCount = (1 << 20) - 1;

void advance_if_complete(MBarrier& barrier) {
  if (barrier.bytes > kLargestCount || barrier.bytes < -kLargestCount) {
    fail("overflows the count of bytes of the mbarrier at %u", barrier.offset);
  }
  if (barrier.pending || barrier.bytes) return;
  barrier.current.learn(barrier.end_of_phase());
  barrier.completed = barrier.current;
  ++barrier.phase;
  barrier.pending = barrier.arrivals;
  wake(barrier.waiters);
}

void arrive_at(u32 rank, u32 address, u32 expected_bytes) {
  let_warp_catch_up();
  MBarrier& barrier = find_barrier(peer(rank, "arrives"), address);
  if (!barrier.pending) {
    fail("arrives at the mbarrier at %u, which has all %u arrivals of its phase", barrier.offset,
         barrier.arrivals);
  }
  if (rank != own_block().rank) barrier.awaited_phases = barrier.phase + 1;
  own_warp().release_to(barrier.current);
  barrier.bytes += expected_bytes;
  --barrier.pending;
  advance_if_complete(barrier);
}

}  // namespace

MBarrier& find_barrier(Block& block, u32 address) {
  const u32 offset = shared_offset(address, 8, 8, "an mbarrier");
  const Word& word = block.shared->words[offset / 4];
  MBarrier* barrier = word.state == Word::kBarrier ? &block.barriers[word.written.time] : nullptr;
  const Clock& known = own_warp().clock;
  if (!barrier || !(known.knows(barrier->initialised) ||
                    known.knows(barrier->initialised, kPublishedBarriers))) {
    fail("uses the mbarrier at %u of block %u, which may be uninitialised", offset, block.number);
  }
  return *barrier;
}

void complete_bytes(MBarrier& barrier, u32 bytes) {
  barrier.awaited_phases = barrier.phase + 1;
  barrier.bytes -= bytes;
  advance_if_complete(barrier);
}

void check_barriers_at_exit(const Block& block) {
  Clock known;
  for (u32 i = 0; i < block.warp_count; ++i) known.join(block.warps[i].clock);
  for (const MBarrier& barrier : block.barriers) {
    bool is_open = !known.knows({barrier.agent, barrier.awaited_phases});
    for (const Transfer& transfer : cluster->transfers) is_open |= transfer.done == &barrier;
    if (is_open) {
      fail("ends its block while TMA or a peer can still write to it, by the mbarrier at %u",
           barrier.offset);
    }
  }
}

}  // namespace model

using namespace model;

void dotopt::Barrier::init(u32 arrivals) const {
  Block& block = own_block();
  const u32 offset = shared_offset(address, kBytes, kBytes, "an mbarrier");
  if (arrivals < 1 || arrivals > kLargestCount) fail("gives an mbarrier %u arrivals", arrivals);
  check_overwrite(block, offset, kBytes, Proxy::kGeneric, "mbarrier.init");
  for (u32 word : {offset / 4, offset / 4 + 1}) {
    block.shared->words[word] = {Word::kBarrier, 0, {0, u32(block.barriers.size())}};
  }
  block.barriers.push_back(
      {&block, offset, cluster->agents++, arrivals, arrivals, own_warp().now()});
}

void dotopt::Barrier::arrive() const { arrive_at(own_block().rank, address, 0); }

void dotopt::Barrier::arrive_expecting(u32 bytes) const {
  arrive_at(own_block().rank, address, bytes);
}

void dotopt::arrive_in_block(Barrier barrier, u32 rank) { arrive_at(rank, barrier.address, 0); }

void dotopt::Barrier::wait(u32 parity) const {
  count_step();
  if (parity > 1) fail("waits for a parity of %u", parity);
  MBarrier& barrier = find_barrier(own_block(), address);
  wait_until(
      barrier.waiters, [&] { return barrier.phase % 2 != parity; },
      [&] {
        return text("the mbarrier at %u, whose phase %u lacks %u of %u arrivals and %d bytes",
                    barrier.offset, barrier.phase, barrier.pending, barrier.arrivals,
                    barrier.bytes);
      });
  Clock& clock = own_warp().clock;
  if (!clock.knows({barrier.agent, barrier.phase})) clock.join(barrier.completed);
}

void dotopt::publish_barriers() {
  Warp& warp = own_warp();
  warp.clock.learn({warp.agent + kPublishedBarriers, warp.now().time});
  fence_for_async_readers();
}
