// The state of the one cluster that is running.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "builtins.h"
#include "entry.h"
#include "ptx/launch.cuh"
#include "ptx/memory.cuh"
#include "ptx/warpgroup.cuh"
#include "runtime/clock.h"

namespace model {

using dotopt::kWarpgroupWarps;
using dotopt::kWarpLanes;  // NVIDIA's, for its instructions

// A set of the lanes of a warp, which on AMD is a wavefront.
using Lanes = u64;
constexpr u32 kMostLanes = 64;
constexpr Lanes lane_bit(u32 lane) { return Lanes(1) << lane; }

// Buffer and Launch are mirrored in launcher.py.
struct Buffer {
  u8* data;
  u64 bytes;
  u8* history;   // of each byte; see global_memory.cc
  u32* writers;  // the warp of this launch that wrote each byte; null for an operand
};

struct Launch {
  const Entry* entry;
  const u8* parameters;
  Buffer* buffers;  // in the order of their addresses
  void (*add_conflicts)(bool stores, const char* file, u32 line, u32 cycles);
  u32 parameter_bytes, buffer_count;
  Dim3 grid, block, cluster;
  u32 lanes, banks;
  u32 shared_bytes, registers, is_dependent, seed, seconds;
};

struct Block;
struct Warp;

// The warps to wake when something changes.
using Waiters = std::vector<Warp*>;

// A cp.async that its thread has not waited for.
struct Copy {
  u32 offset, group, words[4];
};

struct Thread {
  Warp* warp;
  u32 lane;
  Dim3 index;
  const char* meeting = nullptr;  // the warp-wide instruction that it is at
  void* operands = nullptr;       // of that instruction
  u32 cluster_arrivals = 0, cluster_waits = 0;
  u32 copy_commits = 0;
  std::vector<Copy> copies;
};

// A warp's part of a wgmma that has not finished.
struct Multiplication {
  Instruction instruction;
  u64 right;
  bool accumulates;
  u32 group;
  Clock issued;
  u32 left[kWarpLanes][4];
  void* sums[kWarpLanes];
  u32 positions[kWarpLanes];
};

// One instruction's accesses to shared memory: the first word of each lane.
struct WarpAccess {
  Lanes lanes;
  u32 words[kMostLanes];
};

// Those from one line of source, since the warp last met.
struct SiteAccesses {
  Site where;
  u32 words;
  bool stores;
  u32 lost = 0;  // cycles, before then
  u32 counts[kMostLanes] = {};
  std::vector<WarpAccess> accesses;
};

struct Warp {
  Block* block;
  Thread* threads;
  u32 number;    // in its block
  u32 agent;     // in clocks
  u32 identity;  // in the grid, from 1
  u32 priority;
  Lanes alive = 0, ready = 0, meeting = 0, waiting = 0, behind = 0;
  Clock clock;
  std::vector<SiteAccesses> sites;

  bool is_at_named_barrier = false, named_barrier_result = false;

  std::deque<Multiplication> multiplications;
  u32 issued = 0, commits = 0, registers = 0;
  bool is_fenced = false;

  Stamp now() const { return {agent, clock.time(agent)}; }
  // What the warp does from here on is not covered by a copy of its clock.
  void tick() { clock.learn({agent, now().time + 1}); }
  void release_to(Clock& other) {
    other.join(clock);
    tick();
  }
};

struct MBarrier {
  Block* block;
  u32 offset, agent, arrivals, pending;
  Stamp initialised;
  i32 bytes = 0;
  u32 phase = 0;
  u32 awaited_phases = 0;  // those in which TMA or another block had a part
  Clock current, completed;
  Waiters waiters;

  Stamp end_of_phase() const { return {agent, phase + 1}; }
};

struct NamedBarrier {
  u32 threads = 0;  // zero for the whole block
  u32 warps = 0;    // the set that has arrived
  bool reduces = false, all = true;
  Clock clock;
  Waiters waiters;
};

// What last happened to four bytes of shared memory.
struct Word {
  enum State : u32 { kUnwritten, kStored, kInFlight, kLanded, kCopied, kBarrier };
  State state = kUnwritten;
  u32 readers = 0;  // the set of warps that have read it since
  Stamp written;    // for kBarrier, its time is the barrier's place in Block::barriers
  u32 lane = 0;     // for kCopied, the only one of its warp that sees it before a barrier
};

struct SharedMemory {
  std::vector<u32> data;
  std::vector<Word> words;
  std::vector<u32> read_times;  // as [warp][word]
};

struct Block {
  u32 rank, number;
  Dim3 index;
  Warp* warps;
  u32 warp_count, live_warps;
  SharedMemory* shared;
  std::deque<MBarrier> barriers;
  NamedBarrier named_barriers[16];
  std::vector<std::vector<std::pair<Instruction, u64>>> wgmmas;  // of each warpgroup
  u32 spare_registers = 0;
  Waiters register_waiters;
};

// Bytes on their way into shared memory.
struct Transfer {
  MBarrier* done;
  u32 offset;
  std::vector<u32> data;
};

struct Cluster {
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::vector<Thread> threads;
  std::vector<Transfer> transfers;
  u32 agents = 0;

  struct {
    u32 phase = 0, pending = 0, members = 0;
    Clock current, completed;
    Waiters waiters;
  } barrier;
};

inline const Launch* launch;
inline Cluster* cluster;
inline Thread* running;  // null between threads
inline bool has_awaited_previous_kernel;

inline Lanes all_lanes() { return ~Lanes(0) >> (kMostLanes - launch->lanes); }
inline Warp& own_warp() { return *running->warp; }
inline Block& own_block() { return *running->warp->block; }

// faults.cc
struct Fault {
  std::string message;
};
[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);
std::string name(const Warp& warp);
[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// scheduler.cc
bool is_on_a_stack(const void* address);
void count_step();
bool suspend();  // false if nothing can ever run again
void let_warp_catch_up();
void wake(Waiters& waiters);

template <class Condition, class Describe>
void wait_until(Waiters& waiters, Condition condition, Describe describe) {
  while (!condition()) {
    if (waiters.empty() || waiters.back() != running->warp) waiters.push_back(running->warp);
    own_warp().waiting |= lane_bit(running->lane);
    if (!suspend()) fail("waits for %s", describe().c_str());
  }
}

// shared_memory.cc
enum class Proxy { kGeneric, kAsync };
u32 shared_offset(u32 address, u32 bytes, u32 alignment, const char* what);
Block& peer(u32 rank, const char* what);
const u32* read_shared(u32 offset, u32 bytes, const Clock& known, Proxy proxy, const char* what);
void check_overwrite(Block& block, u32 offset, u32 bytes, Proxy proxy, const char* what);

// Of a tile whose lines are `width` bytes: address bits 7 and up flip bits 4 and up.
inline u32 swizzled(u32 offset, u32 width) {
  return width ? offset ^ (offset >> 3 & (width - 16)) : offset;
}

// banks.cc
void note_access(Site where, u32 lane, u32 offset, u32 words, bool stores);
void count_conflicts(Warp& warp);
void report_conflicts(Warp& warp);

// lanes.cc
u64 exchange(const char* instruction, Lanes mask, u64 value, u32 lane);

// global_memory.cc
enum class Access { kLoad, kStore, kTma };
void access_global(const void* address, u64 bytes, u32 alignment, Access access);

// mbarrier.cc
MBarrier& find_barrier(Block& block, u32 address);
void complete_bytes(MBarrier& barrier, u32 bytes);
void check_barriers_at_exit(const Block& block);

// barriers.cc
void leave_barriers();

// transfers.cc
void land(const Transfer& transfer);

// wgmma.cc
void check_wgmmas_at_exit(const Warp& warp);

}  // namespace model
