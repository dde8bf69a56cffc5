#include "pool.h"

#include <chrono>
#include <system_error>
#include <thread>

#include "system.h"

namespace cutaway {
namespace {

// How long an idle thread spins before it sleeps: long enough for Python to sample the next token.
constexpr std::chrono::microseconds kSpin{2000};

// Never deleted: its threads are detached, and end with the process.
Pool* pool = new Pool;

// One iteration of a spin wait. Now and then it yields the core to a thread that has work to finish.
void relax(unsigned turn) {
  if (turn % 256 == 0) return std::this_thread::yield();
  spin_once();
}

}  // namespace

Pool& Pool::instance() { return *pool; }

void Pool::forget() { pool = new Pool; }

void Pool::share_out(int count, int threads, Call call, const void* task) {
  if (threads > count) threads = count;
  try {
    for (; started_ < threads; ++started_) std::thread(&Pool::serve, this, started_).detach();
  } catch (const std::system_error&) {  // a container may limit threads; fewer give the same results
    threads = started_;
  }
  call_ = call;
  task_ = task;
  unfinished_ = count;
  for (uint64_t thread = threads; thread-- > 0;)
    slots_[thread].share = Share{count * thread / threads, count * (thread + 1) / threads, uint64_t(threads)};
  if (sleepers_ > 0) {
    std::lock_guard lock(sleep_);
    wake_.notify_all();
  }
  work(0);
  for (unsigned turn = 1; unfinished_ > 0; ++turn) relax(turn);
}

void Pool::work(int thread) {
  const int threads = slots_[thread].share.load().threads;
  int finished = 0;
  for (int step = 0; step < threads; ++step) {
    std::atomic<Share>& slot = slots_[(thread + step) % threads].share;
    for (Share seen = slot; seen.front < seen.back && thread < int(seen.threads);) {
      Share rest = seen;
      const int index = step == 0 ? rest.front++ : --rest.back;
      if (!slot.compare_exchange_weak(seen, rest)) continue;
      call_(task_, index, thread);
      ++finished;
      seen = slot;
    }
  }
  if (finished) unfinished_ -= finished;
}

bool Pool::has_work(int thread) const {
  const Share share = slots_[thread].share;
  return share.front < share.back;
}

void Pool::serve(int thread) {
  for (;;) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    for (unsigned turn = 1; !has_work(thread); ++turn) {
      relax(turn);
      if (turn % 256 == 0 && std::chrono::steady_clock::now() > deadline) {
        std::unique_lock lock(sleep_);
        ++sleepers_;
        if (!has_work(thread)) wake_.wait(lock);
        --sleepers_;
        break;
      }
    }
    work(thread);
  }
}

}  // namespace cutaway
