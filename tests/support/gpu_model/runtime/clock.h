// Vector clocks. They find a race whichever way it happens to go in a run.
#pragma once

#include <vector>

#include "types.cuh"

namespace model {

// A moment in the life of an agent: a warp, an mbarrier or the previous kernel.
struct Stamp {
  u32 agent = 0, time = 0;

  bool operator==(const Stamp&) const = default;
};

constexpr Stamp kPreviousKernelDone{0, 1};

// A warp is three agents, since a fence vouches for only some of what it has done.
enum Aspect : u32 { kAccesses, kFencedStores, kPublishedBarriers, kAspects };

constexpr u32 warp_agent(u32 warp) { return 1 + kAspects * warp; }
constexpr u32 agent_warp(u32 agent) { return (agent - 1) / kAspects; }

// For each agent, the last of its moments that is ordered before the owner's present.
class Clock {
 public:
  u32 time(u32 agent) const { return agent < times_.size() ? times_[agent] : 0; }
  bool knows(Stamp stamp, Aspect aspect = kAccesses) const {
    return time(stamp.agent + aspect) >= stamp.time;
  }

  void learn(Stamp stamp) {
    if (times_.size() <= stamp.agent) times_.resize(stamp.agent + 1);
    times_[stamp.agent] = dotopt::larger(times_[stamp.agent], stamp.time);
  }

  void join(const Clock& other) {
    if (times_.size() < other.times_.size()) times_.resize(other.times_.size());
    for (size_t i = 0; i < other.times_.size(); ++i) {
      times_[i] = dotopt::larger(times_[i], other.times_[i]);
    }
  }

 private:
  std::vector<u32> times_;
};

}  // namespace model
