// Host threads that help the calling thread. They sleep between jobs.
#ifndef COPYPLAN_POOL_H
#define COPYPLAN_POOL_H
#include "handle/context.h"
#include "handle/cores.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

namespace cp {
inline namespace CP_SUPPORT {

// For short waits within a job: spins for tens of microseconds, then naps. It never yields, since
// a core given to another library's spinning threads comes back only after a whole time slice.
class Backoff {
 public:
  void pause() {
    const timespec nap = {0, 20000};
    if (++rounds_ > 2000) return void(nanosleep(&nap, nullptr));
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  void reset() { rounds_ = 0; }

 private:
  int64_t rounds_ = 0;
};

// Starts as all zeros. A job must finish even if no helper joins it.
//
// On a busy host a helper may not run for milliseconds, so the caller waits only for those that
// have joined. That rules out a mutex, and a condition variable, whose signal can wait for the
// threads of an earlier one.
struct Pool {
  static constexpr int kMostThreads = 64;
  static constexpr int kMostByDefault = 16;
  pthread_t threads[kMostThreads];
  cpu_set_t cores;
  int size, started;
  uint32_t round;  // Helpers sleep until it changes.
  int places, free_places, left, callers_core;
  bool closing;
  void (*work)(void*);
  void* job;

  // The threads that a job may use, the caller included.
  int capacity(int64_t option) {
    if (size == 0) {
      cores = process_cores();
      size = int(option > 0 ? min(option, kMostThreads) : min(min(max(CPU_COUNT(&cores), 1), quota_in_cores()), kMostByDefault));
    }
    return size;
  }

  void start(int helpers, void (*function)(void*), void* argument) {
    while (started < helpers && pthread_create(&threads[started], nullptr, serve, this) == 0) {
      // A new thread has the affinity of the caller, which OpenMP may have bound to one core.
      pthread_setaffinity_np(threads[started++], sizeof cores, &cores);
    }
    places = min(helpers, started);
    if (places == 0) return;
    work = function;
    job = argument;
    __atomic_store_n(&callers_core, sched_getcpu(), __ATOMIC_RELAXED);
    __atomic_store_n(&free_places, places, __ATOMIC_RELEASE);
    wake(places);
  }

  // Returns once no helper is in the job. Those that have not woken yet stay out.
  void finish() {
    const int joined = places - __atomic_exchange_n(&free_places, 0, __ATOMIC_RELAXED);
    for (Backoff backoff; __atomic_load_n(&left, __ATOMIC_ACQUIRE) != joined;) backoff.pause();
    __atomic_store_n(&left, 0, __ATOMIC_RELAXED);
  }

  void close() {
    __atomic_store_n(&closing, true, __ATOMIC_RELAXED);
    wake(started);
    for (int at = 0; at < started; ++at) pthread_join(threads[at], nullptr);
  }

 private:
  void wake(int count) {
    __atomic_add_fetch(&round, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &round, FUTEX_WAKE_PRIVATE, count, nullptr, nullptr, 0);
  }

  void sleep_through(uint32_t seen, const timespec* at_most) {
    syscall(SYS_futex, &round, FUTEX_WAIT_PRIVATE, seen, at_most, nullptr, 0);
  }

  bool take_place() {
    int count = __atomic_load_n(&free_places, __ATOMIC_RELAXED);
    while (count > 0 && !__atomic_compare_exchange_n(&free_places, &count, count - 1, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
    }
    return count > 0;
  }

  static void* serve(void* self) {
    Pool& pool = *static_cast<Pool*>(self);
    for (;;) {
      const uint32_t seen = __atomic_load_n(&pool.round, __ATOMIC_ACQUIRE);
      if (__atomic_load_n(&pool.closing, __ATOMIC_RELAXED)) return nullptr;
      // With no core idle, the system wakes a helper in the caller's place, and then nobody issues
      // the transfers. Such a helper steps aside, and joins only a job that outlasts its patience.
      if (sched_getcpu() == __atomic_load_n(&pool.callers_core, __ATOMIC_RELAXED)) {
        const timespec patience = {0, 2000000};
        pool.sleep_through(seen, &patience);
        if (__atomic_load_n(&pool.round, __ATOMIC_RELAXED) != seen) continue;
      }
      if (pool.take_place()) {
        pool.work(pool.job);
        __atomic_add_fetch(&pool.left, 1, __ATOMIC_RELEASE);
      }
      pool.sleep_through(seen, nullptr);
    }
  }
};

// Calls `body(n)` for n from 0 up to `count`. `items` is about how many nodes that runs in all.
template <class Body>
void parallel_for(Context& cx, int64_t count, int64_t items, Body body) {
  constexpr int64_t kItemsPerThread = 16384;
  struct Job {
    Body& body;
    int64_t count, batch, next;
    static void run(void* self) {
      Job& job = *static_cast<Job*>(self);
      for (int64_t first; (first = __atomic_fetch_add(&job.next, job.batch, __ATOMIC_RELAXED)) < job.count;) {
        for (int64_t n = first, stop = min(first + job.batch, job.count); n < stop; ++n) job.body(n);
      }
    }
  };
  Pool* const pool = items >= 2 * kItemsPerThread ? cx.pool.get<Pool>() : nullptr;
  const int threads = pool ? int(min(pool->capacity(cx.options[kThreads]), items / kItemsPerThread)) : 1;
  Job job = {body, count, max(count / (8 * threads), 1), 0};
  if (pool) pool->start(threads - 1, Job::run, &job);
  Job::run(&job);
  if (pool) pool->finish();
}

}  // namespace
}  // namespace cp
#endif
