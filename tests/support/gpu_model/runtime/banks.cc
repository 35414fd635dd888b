// Counts the cycles that shared memory loses to bank conflicts.
//
// Lanes run one by one here. So between two meetings of a whole warp, the n-th access of each lane
// from one line of source is taken to belong to one instruction.
#include <algorithm>
#include <cstring>

#include "runtime/meeting.h"

namespace model {
namespace {

constexpr u32 kMostCycles = 8, kMostBanks = 64;

// Only lanes that are served in the same cycle can conflict. They are as many as fill the banks,
// and adjacent, but for AMD's loads of 16 bytes. Those groups are in Composable Kernel's page on
// LDS bank conflicts, and were measured on an MI300X and an MI350X for nod-ai/amd-shark-ai.
u32 cycle_of(u32 lane, const SiteAccesses& site, u32 banks) {
  if (launch->lanes == kWarpLanes || site.stores || site.words < 4)
    return lane * site.words / banks;
  const u32 quad = lane / 4 % 8, half = lane / 32;
  const u32 pair = quad < 4 ? quad : quad % 4 ^ 1;  // lanes 0-3 go with 20-23, and 4-7 with 16-19
  return banks == 32 ? 4 * half + pair : 2 * half + (pair == 1 || pair == 2);
}

// An access is aligned to its size, so two that share any bank share their first.
u32 lost_cycles(const SiteAccesses& site, const WarpAccess& access) {
  const u32 banks = site.stores ? 32 : launch->banks;  // only loads are known to use 64 at once
  u8 depths[kMostCycles][kMostBanks] = {}, worst[kMostCycles] = {};
  Lanes served[kMostCycles][kMostBanks];
  for_lanes(access.lanes, [&](u32 lane) {
    const u32 word = access.words[lane], cycle = cycle_of(lane, site, banks), bank = word % banks;
    u8& depth = depths[cycle][bank];
    Lanes& others = served[cycle][bank];
    if (!depth) others = 0;
    bool is_broadcast = false;
    for_lanes(others, [&](u32 other) { is_broadcast |= access.words[other] == word; });
    if (is_broadcast) return;
    others |= lane_bit(lane);
    worst[cycle] = std::max(worst[cycle], depth++);
  });
  u32 lost = 0;
  for (u8 each : worst) lost += each;
  return lost;
}

}  // namespace

void note_access(Site where, u32 lane, u32 offset, u32 words, bool stores) {
  auto& sites = own_warp().sites;
  auto site = std::ranges::find_if(sites, [&](const SiteAccesses& each) {
    return each.where.line == where.line && each.where.file == where.file && each.words == words &&
           each.stores == stores;
  });
  if (site == sites.end()) site = sites.insert(site, {where, words, stores});
  const u32 number = site->counts[lane]++;
  if (number == site->accesses.size()) site->accesses.emplace_back();
  site->accesses[number].lanes |= lane_bit(lane);
  site->accesses[number].words[lane] = offset / 4;
}

void count_conflicts(Warp& warp) {
  for (SiteAccesses& site : warp.sites) {
    if (site.accesses.empty()) continue;
    for (const WarpAccess& access : site.accesses) site.lost += lost_cycles(site, access);
    site.accesses.clear();
    memset(site.counts, 0, sizeof site.counts);
  }
}

void report_conflicts(Warp& warp) {
  count_conflicts(warp);
  for (const SiteAccesses& site : warp.sites) {
    if (site.lost) launch->add_conflicts(site.stores, site.where.file, site.where.line, site.lost);
  }
}

}  // namespace model
