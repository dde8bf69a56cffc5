// The process's one pool of threads. They spin for a moment between jobs, then sleep.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace cutaway {

class Pool {
 public:
  static constexpr int kMaxThreads = 256;

  static Pool& instance();
  // Threads do not survive a fork, so the child starts again with none.
  static void forget();

  // Held for a whole step, so that callers take turns.
  std::mutex turn;

  // Calls task(index, thread) for each index below `count`, on the caller and threads - 1 others.
  template <class Task>
  void run(int count, int threads, const Task& task) {
    if (count <= 1 || count > kMaxShared || threads == 1) {
      for (int index = 0; index < count; ++index) task(index, 0);
      return;
    }
    const Call call = [](const void* task, int index, int thread) {
      (*static_cast<const Task*>(task))(index, thread);
    };
    share_out(count, threads, call, &task);
  }

 private:
  static constexpr int kMaxShared = (1 << 27) - 1;  // the indices that a Share can hold

  using Call = void (*)(const void* task, int index, int thread);

  // The task indices that are assigned to one thread and not yet claimed. The thread takes them from the
  // front, so that it streams through adjacent weights. Threads that have run out steal from the back. The
  // job's thread count is stored in the same word, so that a worker that wakes late cannot join a job that
  // has no room for it.
  struct Share {
    uint64_t front : 27, back : 27, threads : 10;
  };
  struct alignas(64) Slot {
    std::atomic<Share> share{Share{0, 0, 0}};
  };

  void share_out(int count, int threads, Call call, const void* task);
  void work(int thread);
  bool has_work(int thread) const;
  void serve(int thread);

  Slot slots_[kMaxThreads];
  // These two change only while no index is claimed or claimable.
  Call call_ = nullptr;
  const void* task_ = nullptr;
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<int> sleepers_{0};
  int started_ = 1;
  std::mutex sleep_;
  std::condition_variable wake_;
};

}  // namespace cutaway
