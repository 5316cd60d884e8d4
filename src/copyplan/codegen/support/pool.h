// Host threads that help the calling thread. They sleep between jobs.
#ifndef COPYPLAN_POOL_H
#define COPYPLAN_POOL_H
#include "context.h"

#include <sched.h>
#include <time.h>

namespace cp {
namespace {

// For short waits within a job: spins for about 100 microseconds, then naps. It never yields, since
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
struct Pool {
  static constexpr int kMostThreads = 64;
  static constexpr int kMostByDefault = 16;
  pthread_t threads[kMostThreads];
  pthread_mutex_t lock;
  pthread_cond_t wake;
  int size, started, invited, working;
  bool closing;
  void (*work)(void*);
  void* job;

  // The threads that a job may use, the caller included.
  int capacity(int64_t option) {
    if (size == 0) {
      pthread_mutex_init(&lock, nullptr);
      pthread_cond_init(&wake, nullptr);
      cpu_set_t usable;
      const int cores = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
      size = option > 0 ? int(min(option, kMostThreads)) : min(cores, kMostByDefault);
    }
    return size;
  }

  void start(int helpers, void (*function)(void*), void* argument) {
    if (helpers < 1) return;
    while (started < helpers && pthread_create(&threads[started], nullptr, serve, this) == 0) ++started;
    pthread_mutex_lock(&lock);
    work = function;
    job = argument;
    invited = min(helpers, started);
    pthread_mutex_unlock(&lock);
    // One broadcast is cheaper than many signals, even if some wake for nothing.
    if (2 * helpers > started) return void(pthread_cond_broadcast(&wake));
    for (int signals = 0; signals < helpers; ++signals) pthread_cond_signal(&wake);
  }

  // Returns once no helper is in the job. Those that have not woken yet stay out.
  void finish() {
    pthread_mutex_lock(&lock);
    invited = 0;
    pthread_mutex_unlock(&lock);
    for (Backoff backoff; __atomic_load_n(&working, __ATOMIC_ACQUIRE) != 0;) backoff.pause();
  }

  void close() {
    if (size == 0) return;
    pthread_mutex_lock(&lock);
    closing = true;
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&wake);
    for (int at = 0; at < started; ++at) pthread_join(threads[at], nullptr);
    pthread_cond_destroy(&wake);
    pthread_mutex_destroy(&lock);
  }

  static void* serve(void* self) {
    Pool& pool = *static_cast<Pool*>(self);
    for (;;) {
      pthread_mutex_lock(&pool.lock);
      while (!pool.closing && pool.invited == 0) pthread_cond_wait(&pool.wake, &pool.lock);
      if (pool.closing) break;
      --pool.invited;
      __atomic_add_fetch(&pool.working, 1, __ATOMIC_RELAXED);
      pthread_mutex_unlock(&pool.lock);
      pool.work(pool.job);
      __atomic_sub_fetch(&pool.working, 1, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&pool.lock);
    return nullptr;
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
