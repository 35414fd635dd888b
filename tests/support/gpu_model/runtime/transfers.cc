// TMA, cp.async and st.async. Their destination is out of bounds from the issue until they land.
#include <cstring>

#include "runtime/meeting.h"

namespace model {
namespace {

void reserve(Block& block, u32 offset, u32 words, Proxy proxy, const char* what) {
  check_overwrite(block, offset, 4 * words, proxy, what);
  for (u32 i = 0; i < words; ++i) block.shared->words[offset / 4 + i] = {Word::kInFlight};
}

void send(Block& block, u32 offset, std::vector<u32> data, u32 barrier, Proxy proxy,
          const char* what) {
  MBarrier& done = find_barrier(block, barrier);
  reserve(block, offset, data.size(), proxy, what);
  cluster->transfers.push_back({&done, offset, std::move(data)});
}

// The box as it will lie at `offset`, with zeros for what is outside the array.
std::vector<u32> read_box(const dotopt::TensorMap& map, const i32 (&corner)[3], u32 offset) {
  const i64 width = map.box[0] * map.element_bytes, start = corner[0] * map.element_bytes;
  const i64 first = dotopt::larger(start, 0ll);
  const i64 end = dotopt::smaller(start + width, map.shape[0] * map.element_bytes);
  std::vector<u32> box(width * map.box[1] * map.box[2] / 4);
  for (i64 number = 0; number < map.box[1] * map.box[2]; ++number) {
    const i64 line = corner[1] + number % map.box[1], outer = corner[2] + number / map.box[1];
    if (first >= end || line < 0 || line >= map.shape[1] || outer < 0 || outer >= map.shape[2]) {
      continue;
    }
    const u8* from = map.first + line * map.byte_strides[0] + outer * map.byte_strides[1];
    access_global(from + first, end - first, 16, Access::kTma);
    for (i64 byte = first; byte < end; byte += 16) {
      const u32 to = swizzled(offset + number * width + byte - start, map.swizzle_bytes);
      memcpy(&box[(to - offset) / 4], from + byte, dotopt::smaller(end - byte, 16ll));
    }
  }
  return box;
}

}  // namespace

void load_box(u32 to, const dotopt::TensorMap& map, const i32 (&corner)[3], u32 barrier,
              u32 multicast_mask) {
  if (corner[0] * map.element_bytes % 16) {
    fail("starts a TMA box at element %d, misaligned for 16 bytes of global memory", corner[0]);
  }
  const u32 bytes = map.element_bytes * map.box[0] * map.box[1] * map.box[2];
  const u32 offset = shared_offset(to, bytes, 128, "a TMA box");
  const std::vector<u32> box = read_box(map, corner, offset);
  for_lanes(multicast_mask ? multicast_mask : 1u << own_block().rank, [&](u32 rank) {
    send(peer(rank, "has TMA write"), offset, box, barrier, Proxy::kAsync, "a TMA box");
  });
}

void land(const Transfer& transfer) {
  SharedMemory& shared = *transfer.done->block->shared;
  for (u32 i = 0; i < transfer.data.size(); ++i) {
    shared.data[transfer.offset / 4 + i] = transfer.data[i];
    shared.words[transfer.offset / 4 + i] = {Word::kLanded, 0, transfer.done->end_of_phase()};
  }
  complete_bytes(*transfer.done, 4 * transfer.data.size());
}

void await_copies(u32 pending) {
  count_step();
  SharedMemory& shared = *own_block().shared;
  std::erase_if(running->copies, [&](const Copy& copy) {
    if (copy.group + pending >= running->copy_commits) return false;
    for (u32 i = 0; i < 4; ++i) {
      shared.data[copy.offset / 4 + i] = copy.words[i];
      shared.words[copy.offset / 4 + i] = {Word::kCopied, 0, own_warp().now(), running->lane};
    }
    return true;
  });
}

}  // namespace model

void dotopt::copy_async(u32 to, const u8* from, u32 count, bool condition, model::Site site) {
  using namespace model;
  if (!condition) return;
  if (count > 16) fail("gives cp.async %u bytes to read", count);
  Copy copy{shared_offset(to, 16, 16, "cp.async"), running->copy_commits};
  if (count) {
    access_global(from, count, 16, Access::kTma);
    memcpy(copy.words, from, count);
  }
  reserve(own_block(), copy.offset, 4, Proxy::kGeneric, "cp.async");
  note_access(site, running->lane, copy.offset, 4, true);
  running->copies.push_back(copy);
}

void dotopt::commit_copies() { ++model::running->copy_commits; }

void dotopt::push_to_block(u32 rank, u32 to, const u32 (&words)[4], Barrier received) {
  using namespace model;
  send(peer(rank, "stores"), shared_offset(to, 16, 16, "st.async"), {words, words + 4},
       received.address, Proxy::kGeneric, "st.async");
}
