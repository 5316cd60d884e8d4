// The cores that the process was given, and how many of them its cgroup lets it keep busy.
#ifndef COPYPLAN_CORES_H
#define COPYPLAN_CORES_H
#include "common/prelude.h"

#include <dirent.h>
#include <dlfcn.h>
#include <initializer_list>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

// Before glibc 2.34 these are in a library that a program need not link.
#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlclose

namespace cp {
inline namespace CP_SUPPORT {

inline bool openmp_binds_threads() {
  if (const char* const bind = getenv("OMP_PROC_BIND")) return strcasecmp(bind, "false") != 0;
  return getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") || getenv("KMP_AFFINITY");
}

// libgomp binds the thread that loads it to one place. Only its list of places still tells what that
// thread could use before. Python packages bring copies of their own, under other names.
inline void add_gomp_places(cpu_set_t& cores) {
  struct Libraries {
    char* paths[16];
    int count;
  } found = {};
  const auto note = [](dl_phdr_info* library, size_t, void* list) -> int {
    Libraries& found = *static_cast<Libraries*>(list);
    if (strstr(library->dlpi_name, "libgomp")) found.paths[found.count++] = strdup(library->dlpi_name);
    return found.count == 16;
  };
  if (dlopen && dlsym && dlclose) dl_iterate_phdr(note, &found);
  for (int at = 0; at < found.count; free(found.paths[at++])) {
    void* const library = found.paths[at] ? dlopen(found.paths[at], RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (!library) continue;
    const auto places = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
    const auto size = reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
    const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(library, "omp_get_place_proc_ids"));
    for (int place = 0; places && size && list && place < places(); ++place) {
      int ids[CPU_SETSIZE];
      if (size(place) > CPU_SETSIZE) continue;
      list(place, ids);
      for (int id = 0; id < size(place); ++id) CPU_SET(ids[id], &cores);
    }
    dlclose(library);
  }
}

// Other OpenMP runtimes bind a thread when they start their team, which then covers the cores.
inline void add_cores_of_all_threads(cpu_set_t& cores) {
  DIR* const threads = opendir("/proc/self/task");
  if (!threads) return;
  while (const dirent* const thread = readdir(threads)) {
    cpu_set_t own;
    const int id = atoi(thread->d_name);
    if (id > 0 && sched_getaffinity(id, sizeof own, &own) == 0) CPU_OR(&cores, &cores, &own);
  }
  closedir(threads);
}

// The calling thread's, unless OpenMP has narrowed those. It never goes beyond what `taskset`, a
// cpuset or an MPI launcher allowed when the process started.
__attribute__((cold)) inline cpu_set_t process_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) CPU_ZERO(&cores);
  if (openmp_binds_threads()) {
    add_gomp_places(cores);
    add_cores_of_all_threads(cores);
  }
  return cores;
}

constexpr int64_t kNoQuota = CPU_SETSIZE;

template <class Visit>
void each_line(const char* folder, const char* name, Visit visit) {
  char *path = nullptr, *line = nullptr;
  if (asprintf(&path, "%s/%s", folder, name) < 0) return;
  if (FILE* const file = fopen(path, "re")) {
    for (size_t room = 0; getline(&line, &room, file) > 0;) visit(line);
    fclose(file);
  }
  free(line);
  free(path);
}

inline bool lists_cpu(char* names) {
  while (const char* const name = strsep(&names, ",")) {
    if (strcmp(name, "cpu") == 0) return true;
  }
  return false;
}

// The least quota of a cgroup's folder and those above it, up to the first `top` characters.
inline int64_t least_quota(char* folder, size_t top) {
  for (int64_t least = kNoQuota;; *strrchr(folder, '/') = 0) {
    long long quota = 0, period = 0;
    each_line(folder, "cpu.max", [&](char* line) { sscanf(line, "%lld %lld", &quota, &period); });
    each_line(folder, "cpu.cfs_quota_us", [&](char* line) { quota = atoll(line); });
    each_line(folder, "cpu.cfs_period_us", [&](char* line) { period = atoll(line); });
    if (quota > 0 && period > 0) least = min(least, max(quota / period, 1));
    if (!strchr(folder + top, '/')) return least;
  }
}

// The whole cores' worth of time that cgroups of version 1 or 2 allow. `process` is its folder in /proc.
__attribute__((cold)) inline int64_t quota_in_cores(const char* process = "/proc/self") {
  int64_t least = kNoQuota;
  each_line(process, "cgroup", [&](char* group) {
    strsep(&group, ":");
    char* const controllers = strsep(&group, ":");
    if (!group) return;
    const bool unified = !*controllers;
    if (!unified && !lists_cpu(controllers)) return;
    group[strcspn(group, "\n")] = 0;
    each_line(process, "mountinfo", [&](char* mount) {
      char root[1024], point[1024], type[16], options[256], *folder = nullptr;
      const char* const rest = strstr(mount, " - ");
      if (!rest || sscanf(mount, "%*s %*s %*s %1023s %1023s", root, point) != 2 || sscanf(rest, " - %15s %*s %255s", type, options) != 2) return;
      if (unified ? strcmp(type, "cgroup2") != 0 : strcmp(type, "cgroup") != 0 || !lists_cpu(options)) return;
      // A container's mount shows only the groups below `root`.
      const size_t hidden = root[1] ? strlen(root) : 0;
      if (strncmp(group, root, hidden) != 0 || asprintf(&folder, "%s%s", point, group + hidden) < 0) return;
      least = min(least, least_quota(folder, strlen(point)));
      free(folder);
    });
  });
  return least;
}

}  // namespace
}  // namespace cp
#endif
