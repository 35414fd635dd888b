// Named barriers, and the cluster's barrier.
#include "runtime/meeting.h"

namespace model {
namespace {

enum class Arrival { kGoesOn, kWaits, kReduces };

u32 missing_warps(const Block& block, const NamedBarrier& barrier) {
  const u32 expected = barrier.threads ? barrier.threads / kWarpLanes : block.live_warps;
  return expected - __builtin_popcount(barrier.warps);
}

void open_if_complete(Block& block, NamedBarrier& barrier) {
  if (!barrier.warps || missing_warps(block, barrier)) return;
  for (Warp* warp : barrier.waiters) {
    if (!warp->is_at_named_barrier) continue;
    warp->is_at_named_barrier = false;
    warp->named_barrier_result = barrier.all;
    warp->clock.join(barrier.clock);
  }
  wake(barrier.waiters);
  barrier = {};
}

void arrive_as_warp(u32 name, u32 threads, Arrival arrival, bool all) {
  Warp& warp = own_warp();
  NamedBarrier& barrier = own_block().named_barriers[name];
  const bool reduces = arrival == Arrival::kReduces;
  if (barrier.warps >> warp.number & 1) fail("arrives twice at named barrier %u", name);
  if (barrier.warps && (barrier.threads != threads || barrier.reduces != reduces)) {
    fail("and the warps at named barrier %u differ in their count of threads or operation", name);
  }
  barrier.threads = threads;
  barrier.reduces = reduces;
  barrier.all &= all;
  barrier.warps |= 1u << warp.number;
  warp.release_to(barrier.clock);
  warp.is_at_named_barrier = arrival != Arrival::kGoesOn;
  if (warp.is_at_named_barrier) barrier.waiters.push_back(&warp);
  open_if_complete(own_block(), barrier);
}

// With no `threads` it is for all of the block that have not exited.
bool named_barrier(u32 name, u32 threads, Arrival arrival, bool condition = true) {
  count_step();
  if (name >= 16 || threads % kWarpLanes) fail("names barrier %u for %u threads", name, threads);
  Warp& warp = own_warp();
  struct {
    u32 name, threads;
    Arrival arrival;
    bool condition;
  } own{name, threads, arrival, condition};
  const auto arrive = [&](auto of) {
    bool all = true;
    for_lanes(warp.alive, [&](u32 lane) {
      if (of(lane).name != name || of(lane).threads != threads || of(lane).arrival != arrival) {
        fail("and lane %u are at different named barriers", lane);
      }
      all &= of(lane).condition;
    });
    arrive_as_warp(name, threads, arrival, all);
  };
  meet("a named barrier", all_lanes(), own, arrive,
       threads ? Exited::kAreMissing : Exited::kAreExcused);
  NamedBarrier& barrier = own_block().named_barriers[name];
  wait_until(
      barrier.waiters, [&] { return !warp.is_at_named_barrier; },
      [&] {
        return text("named barrier %u, which lacks %u warps", name,
                    missing_warps(own_block(), barrier));
      });
  return warp.named_barrier_result;
}

void count_cluster_arrival() {
  auto& barrier = cluster->barrier;
  if (--barrier.pending) return;
  ++barrier.phase;
  barrier.pending = barrier.members;
  barrier.completed = barrier.current;
  wake(barrier.waiters);
}

void arrive_at_cluster(bool releases) {
  let_warp_catch_up();
  if (running->cluster_arrivals++ != running->cluster_waits) {
    fail("arrives at the cluster's barrier twice without waiting");
  }
  Warp& warp = own_warp();
  const u32 published = warp.agent + kPublishedBarriers;
  cluster->barrier.current.learn({published, warp.clock.time(published)});
  if (releases) warp.release_to(cluster->barrier.current);
  count_cluster_arrival();
}

}  // namespace

void leave_barriers() {
  --cluster->barrier.members;
  if (running->cluster_arrivals <= cluster->barrier.phase) count_cluster_arrival();
  if (!own_warp().alive) open_if_complete(own_block(), own_block().named_barriers[0]);
}

}  // namespace model

using namespace model;

void __syncthreads() { named_barrier(0, 0, Arrival::kWaits); }

void dotopt::named_barrier_sync(u32 name, u32 threads) {
  named_barrier(name, threads, Arrival::kWaits);
}

void dotopt::named_barrier_arrive(u32 name, u32 threads) {
  named_barrier(name, threads, Arrival::kGoesOn);
}

bool dotopt::named_barrier_all(u32 name, u32 threads, bool condition) {
  return named_barrier(name, threads, Arrival::kReduces, condition);
}

void dotopt::cluster_arrive_relaxed() { arrive_at_cluster(false); }
void dotopt::cluster_arrive() { arrive_at_cluster(true); }

void dotopt::cluster_wait() {
  auto& barrier = cluster->barrier;
  const u32 phase = ++running->cluster_waits;
  if (phase != running->cluster_arrivals) fail("waits at the cluster's barrier without arriving");
  wait_until(
      barrier.waiters, [&] { return barrier.phase >= phase; },
      [&] { return text("the cluster's barrier, which lacks %u threads", barrier.pending); });
  own_warp().clock.join(barrier.completed);
}
