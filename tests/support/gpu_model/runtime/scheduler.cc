// Runs a launch: cluster after cluster, and in a cluster one warp at a time, in a seeded order.
#include <sys/mman.h>

#include <cfenv>
#include <ctime>

#include "runtime/fiber.h"
#include "runtime/machine.h"

Dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace model {
namespace {

constexpr size_t kMostThreads = 8 * 1024;
constexpr size_t kStackBytes = 256 * 1024 + 17 * 64;  // so that stacks differ in their cache sets
constexpr u32 kPoison = ~0u;                          // NaN in every float type

char* const stacks =
    static_cast<char*>(mmap(nullptr, kMostThreads* kStackBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
std::vector<Fiber> fibers;
std::string fault;  // of the thread that ran last, since an exception cannot leave its fiber
bool is_deadlocked;
u64 random_state;
time_t deadline;

u32 random_below(u32 limit) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 32) * limit >> 32;
}

time_t seconds_used() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec;
}

u32 volume(Dim3 size) { return size.x * size.y * size.z; }
Dim3 place(u32 i, Dim3 size) { return {i % size.x, i / size.x % size.y, i / size.x / size.y}; }
size_t number_of(const Thread* thread) { return thread - cluster->threads.data(); }

void exit_thread() {
  if (!running->copies.empty()) fail("exits while a cp.async is in flight");
  Warp& warp = own_warp();
  warp.alive &= ~lane_bit(running->lane);
  warp.ready |= warp.meeting;  // they may have been waiting only for this lane
  if (!warp.alive) --warp.block->live_warps;
  leave_barriers();
  if (!warp.alive) report_conflicts(warp);
  if (!warp.alive) check_wgmmas_at_exit(warp);
  if (!warp.block->live_warps) check_barriers_at_exit(*warp.block);
}

// A fiber serves the same thread of every cluster.
void run_threads() {
  for (;; suspend()) {
    try {
      launch->entry->call(launch->parameters);
      exit_thread();
    } catch (const Fault& caught) {
      fault = caught.message;
    }
  }
}

void resume(Thread& thread) {
  running = &thread;
  threadIdx = thread.index;
  blockIdx = own_block().index;
  const size_t number = number_of(&thread);
  fibers[number].resume(run_threads, stacks + number * kStackBytes, kStackBytes);
  running = nullptr;
}

void run_warp(Warp& warp) {
  const bool ascends = random_below(2);
  while (warp.ready) {
    const u32 lane =
        ascends ? __builtin_ctzll(warp.ready) : kMostLanes - 1 - __builtin_clzll(warp.ready);
    warp.ready &= ~lane_bit(lane);
    resume(warp.threads[lane]);
    if (!fault.empty()) throw Fault{fault};
  }
  std::swap(warp.ready, warp.behind);
}

// Mostly by priority, so that some warps get as far ahead of others as the barriers let them.
Warp* next_warp() {
  const bool by_priority = random_below(8);
  Warp* chosen = nullptr;
  u32 candidates = 0;
  for (Warp& warp : cluster->warps) {
    if (!warp.ready) continue;
    const bool is_better =
        by_priority ? !chosen || warp.priority > chosen->priority : random_below(++candidates) == 0;
    if (is_better) chosen = &warp;
  }
  return chosen;
}

// Each thread that is woken now says what it was waiting for.
[[noreturn]] void report_deadlock() {
  is_deadlocked = true;
  std::string report = "deadlock:";
  for (Warp& warp : cluster->warps) {
    if (!warp.alive) continue;
    resume(warp.threads[__builtin_ctzll(warp.waiting ? warp.waiting : warp.alive)]);
    report += "\n  " + fault;
  }
  throw Fault{report};
}

void run_cluster() {
  std::vector<Transfer>& transfers = cluster->transfers;
  const bool may_land_early = random_below(2);
  for (;;) {
    Warp* warp = next_warp();
    if (!transfers.empty() && (!warp || (may_land_early && random_below(4) == 0))) {
      std::swap(transfers[random_below(transfers.size())], transfers.back());
      land(transfers.back());
      transfers.pop_back();
    } else if (warp) {
      run_warp(*warp);
    } else {
      break;
    }
  }
  if (cluster->barrier.members) report_deadlock();
}

void set_up_warp(Warp& warp, Block& block, u32 number) {
  const u32 threads = volume(blockDim), first = number * launch->lanes;
  warp.block = &block;
  warp.threads = &cluster->threads[block.rank * threads + first];
  warp.number = number;
  warp.agent = warp_agent(block.rank * block.warp_count + number);
  warp.identity = 1 + block.number * block.warp_count + number;
  warp.priority = random_below(1 << 16);
  warp.registers = launch->registers;
  warp.tick();
  for (u32 lane = 0; lane < launch->lanes && first + lane < threads; ++lane) {
    warp.threads[lane] = {.warp = &warp, .lane = lane, .index = place(first + lane, blockDim)};
    warp.ready = warp.alive |= lane_bit(lane);
  }
}

void set_up_cluster(Dim3 corner, std::vector<SharedMemory>& memories) {
  const u32 blocks = memories.size(), warps = dotopt::ceil_div(volume(blockDim), launch->lanes);
  const u32 words = launch->shared_bytes / 4;
  cluster->blocks.resize(blocks);
  cluster->warps.resize(blocks * warps);
  cluster->threads.resize(blocks * volume(blockDim));
  cluster->agents = warp_agent(blocks * warps);
  cluster->barrier.pending = cluster->barrier.members = cluster->threads.size();
  for (u32 rank = 0; rank < blocks; ++rank) {
    Block& block = cluster->blocks[rank];
    const Dim3 within = place(rank, launch->cluster);
    block.rank = rank;
    block.index = {corner.x + within.x, corner.y + within.y, corner.z + within.z};
    block.number = block.index.x + gridDim.x * (block.index.y + gridDim.y * block.index.z);
    block.warps = &cluster->warps[rank * warps];
    block.live_warps = block.warp_count = warps;
    block.wgmmas.resize(dotopt::ceil_div(warps, kWarpgroupWarps));
    block.shared = &memories[rank];
    block.shared->data.assign(words, kPoison);
    block.shared->words.assign(words, {});
    block.shared->read_times.resize(warps * words);
    for (u32 number = 0; number < warps; ++number) set_up_warp(block.warps[number], block, number);
  }
}

void run_grid() {
  const Dim3 size = launch->cluster;
  const Dim3 clusters{gridDim.x / size.x, gridDim.y / size.y, gridDim.z / size.z};
  std::vector<SharedMemory> memories(volume(size));
  fibers.assign(volume(size) * volume(blockDim), {});
  for (u32 i = 0; i < volume(clusters); ++i) {
    const Dim3 at = place(launch->seed % 2 ? volume(clusters) - 1 - i : i, clusters);
    Cluster state;
    cluster = &state;
    set_up_cluster({at.x * size.x, at.y * size.y, at.z * size.z}, memories);
    run_cluster();
  }
  // Later work waits only for this launch, and so could overtake the one before it.
  if (launch->is_dependent && !has_awaited_previous_kernel) {
    fail("the launch is dependent, but ends without any griddepcontrol.wait");
  }
}

}  // namespace

bool is_on_a_stack(const void* address) {
  return size_t(static_cast<const char*>(address) - stacks) < kMostThreads * kStackBytes;
}

void count_step() {
  static u32 steps;
  if (++steps % (1 << 20) == 0 && seconds_used() > deadline) {
    fail("is still running after %u s, perhaps in an endless loop", launch->seconds);
  }
}

bool suspend() {
  fibers[number_of(running)].suspend();
  return !is_deadlocked;
}

// A GPU keeps a warp's lanes together, and kernels rely on it when one lane arrives for them all.
void let_warp_catch_up() {
  count_step();
  own_warp().behind |= lane_bit(running->lane);
  suspend();
}

void wake(Waiters& waiters) {
  for (Warp* warp : waiters) {
    warp->ready |= warp->waiting;
    warp->waiting = 0;
  }
  waiters.clear();
}

// Returns what went wrong, or null. It is for one thread of the host at a time.
extern "C" const char* model_run(const Launch* given) {
  launch = given;
  blockDim = launch->block;
  gridDim = launch->grid;
  random_state = launch->seed * 0x9e3779b97f4a7c15ull;
  deadline = seconds_used() + launch->seconds;
  is_deadlocked = has_awaited_previous_kernel = false;
  fault.clear();
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);  // XLA's threads flush subnormals, and a GPU does not
  try {
    run_grid();
  } catch (const Fault& caught) {
    fault = caught.message;
  }
  fesetenv(&callers);
  return fault.empty() ? nullptr : fault.c_str();
}

}  // namespace model
