// For layers whose dot_quads sums in 32 bits: a whole group is one run.

constexpr int kRuns = 1;

// Computes the offset that cancels the 128 that was added to each weight.
INLINE void set_offsets(Group& group) {
  int32_t sum = 0;
  for (int8_t value : group.values) sum += value;
  group.offsets[0] = -128 * sum;
}

// A run's sum starts as this, goes through dot_quads, and is added to the group's by end_run.
INLINE Ints start_run(const Group& group, int) { return splat_int(group.offsets[0]); }
INLINE Ints end_run(Ints, Ints run) { return run; }
