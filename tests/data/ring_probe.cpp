// Follows support/staging/ring.h, and prints what the pool and the ring do without CUDA.
using namespace cp;

// A job that ends only once all its threads are in it at the same time.
static void meet(void* count) {
  __atomic_add_fetch(static_cast<int*>(count), 1, __ATOMIC_RELAXED);
  for (Backoff backoff; __atomic_load_n(static_cast<int*>(count), __ATOMIC_RELAXED) < 4;) backoff.pause();
}

static void end_after_three_blocks(int64_t position) {
  static char array[64 << 10], pinned[64 << 10];
  Pool pool = {};
  Scratch scratch = {};
  scratch.ring.data = pinned;
  const Part part = {array, 0, sizeof array, sizeof array};
  Stream stream(kSrc);
  stream.parts = &part, stream.part_count = 1, stream.total = part.size;
  stream.block = 1024, stream.piece = 16 << 10, stream.slots = 4, stream.pool = &pool, stream.scratch = &scratch;
  Ring ring(stream);
  ring.allow(stream.slots);
  int blocks = 0;
  while (blocks < 3) blocks += ring.work();
  printf("end at %ld with %ld claimed: ", long(position), long(ring.claimed()));
  const bool accepted = ring.end_at(position);
  while (ring.work()) ++blocks;
  printf("%s, then %d blocks\n", accepted ? "accepted" : "refused", blocks);
}

int main() {
  Pool pool = {};
  int jobs = 0, count = 0;
  for (; jobs < 3; ++jobs) {
    count = 0;
    pool.start(3, meet, &count);
    meet(&count);
    pool.finish();
  }
  pool.close();
  printf("%d threads in each of %d jobs\n", count, jobs);
  end_after_three_blocks(3000);
  end_after_three_blocks(3073);
}
