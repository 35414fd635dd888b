// The plain accesses to memory, which NVIDIA's and AMD's twins share.
#pragma once

#include "types.cuh"

namespace model {

// As a default argument, it is the line of the call. Bank conflicts are counted for each.
struct Site {
  const char* file;
  u32 line;

  explicit Site(const char* file = __builtin_FILE(), u32 line = __builtin_LINE())
      : file(file), line(line) {}
};

void load_shared(u32* words, u32 from, u32 count, Site site);
void store_shared(u32 to, const u32* words, u32 count, Site site);
void store_global(void* to, const void* from, u32 bytes);

}  // namespace model

#define MODEL_SITE model::Site site = model::Site()

namespace dotopt {

u32 shared_start();

template <int kWords>
void load_shared(u32* words, u32 from, MODEL_SITE) {
  static_assert(kWords == 1 || kWords == 2 || kWords == 4, "a lane loads one, two or four words");
  model::load_shared(words, from, kWords, site);
}

u32 load_shared_mergeable(u32 from, MODEL_SITE);

inline void store_shared(u32 to, u32 word, MODEL_SITE) { model::store_shared(to, &word, 1, site); }

template <int kWords>
void store_shared(u32 to, const u32 (&words)[kWords], MODEL_SITE) {
  static_assert(kWords == 1 || kWords == 2 || kWords == 4, "a lane stores one, two or four words");
  model::store_shared(to, words, kWords, site);
}

template <class Word>
void store_global(Word* to, const Vector<Word, 4>& words) {
  model::store_global(to, &words, sizeof words);
}

}  // namespace dotopt
