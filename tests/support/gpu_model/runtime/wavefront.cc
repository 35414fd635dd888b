// AMD's instructions across the 64 lanes of a wavefront.
#include "matrix_core.h"
#include "runtime/meeting.h"

namespace model {

u32 permute(u32 value, u32 lane) { return exchange("ds_bpermute", all_lanes(), value, lane); }

void mfma(Fragments& own) {
  count_step();
  meet("v_mfma", all_lanes(), own, [&](auto of) {
    MatrixCore core;
    for_lanes(all_lanes(), [&](u32 lane) { core.give(lane, of(lane)); });
    for_lanes(all_lanes(), [&](u32 lane) { core.take(lane, of(lane)); });
  });
}

}  // namespace model
