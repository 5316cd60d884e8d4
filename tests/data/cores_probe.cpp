// Follows support/handle/pool.h. `quota FOLDER` prints the quota that a stand-in for /proc/self describes. Otherwise
// prints the cores of the caller and of a helper, the default threads and the quota, after `load LIBRARY` if given.
using namespace cp;

int main(int count, char** arguments) {
  if (count == 3 && strcmp(arguments[1], "quota") == 0) return printf("%d\n", int(quota_in_cores(arguments[2]))) < 0;
  if (count == 3 && !dlopen(arguments[2], RTLD_NOW | RTLD_LOCAL)) return 77;
  cpu_set_t caller, helper;
  Pool pool = {};
  pool.capacity(2);
  pool.start(1, [](void*) {}, nullptr);
  pool.finish();
  sched_getaffinity(0, sizeof caller, &caller);
  pthread_getaffinity_np(pool.threads[0], sizeof helper, &helper);
  pool.close();
  Pool automatic = {};
  printf("%d %d %d %d\n", CPU_COUNT(&caller), CPU_COUNT(&helper), automatic.capacity(0), int(quota_in_cores()));
}
