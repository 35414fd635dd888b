// Puts a 16-bit right operand's depth in WordOrder, in which whole words deliver the left operand.
#pragma once

#include "packed.cuh"

namespace dotopt {

// `words` are a lane's values of one chunk: those that match each of its words of kWordCodes.
template <u32 kWordCodes>
DOTOPT_INLINE void reorder_words(u32 (&parts)[4], const u32 (&words)[4]) {
  constexpr u32 kWords = kWordCodes / 2;
#pragma unroll
  for (u32 part = 0; part < 4; ++part) {
    const u32* low = &words[part / kWords * kWords + part % kWords / 2];
    parts[part] = pick_bytes(low[0], low[kWords / 2], part % 2 ? 0x7632 : 0x5410);
  }
}

}  // namespace dotopt
