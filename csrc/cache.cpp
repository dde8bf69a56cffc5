// Moving tokens between caches, and keeping and recalling the latents of latent attention.
#include "cache.h"

#include <cstring>

#include "ops.h"

namespace cutaway {

void copy_tokens(const Strip* strips, int count, Part from, Part to, int first, int last, int threads) {
  constexpr int kStripsInTask = 16;
  std::vector<size_t> offsets(count + 1);
  for (int strip = 0; strip < count; ++strip) offsets[strip + 1] = offsets[strip] + strips[strip].size;
  Pool::instance().run((count + kStripsInTask - 1) / kStripsInTask, threads, [&](int task, int) {
    for (int strip = task * kStripsInTask; strip < std::min(count, (task + 1) * kStripsInTask); ++strip) {
      const size_t size = strips[strip].size, unit = strips[strip].holds_keys ? kPanel : 1;
      const size_t begin = first / unit * unit, end = (last + unit - 1) / unit * unit;
      std::memmove(to.data + offsets[strip] * to.room + (begin - to.base) * size,
                   from.data + offsets[strip] * from.room + (begin - from.base) * size,
                   (end - begin) * size * sizeof(float));
    }
  });
}

void Recall::run(Step& step) const {
  const Matrix x = step[in], y = step[out];
  int row = 0;
  for (const Sequence& sequence : step.sequences) {
    const Part part = sequence.at(place);
    const auto held = [&](int position) { return part.data + size_t(position - part.base) * x.width; };
    for (int token = 0; token < sequence.tokens; ++token)
      std::copy_n(x.row(sequence.first_row + token), x.width, held(sequence.past + token));
    for (int position = 0; position < part.base; ++position) std::fill_n(y.row(row++), x.width, 0.0f);
    for (int position = part.base; position < sequence.end(); ++position)
      std::copy_n(held(position), x.width, y.row(row++));
  }
}

}  // namespace cutaway
