// The layout of a cache. Each part of it is a series of strips, which all have room for the same tokens.
//
// An attention has a strip of values for each KV head, and then a strip of keys for each. Both are matrices
// that `matmul` can read in place. Latent attention has a strip for each of its latents, laid out as values.
#pragma once

#include "step.h"

namespace cutaway {

// Sizes count floats, so a head in float16 takes half of its size, rounded up.
//
// Values are stored as [token][size], and keys in panels of tokens, as [token / kPanel][size][kPanel].
struct Strip {
  int32_t size, holds_keys;
};

// Copies the tokens at positions [first, last) of every strip. The two parts may be one block of memory, if
// they have the same room and the tokens move towards its start.
void copy_tokens(const Strip* strips, int count, Part from, Part to, int first, int last, int threads);

}  // namespace cutaway
