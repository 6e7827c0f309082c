// Preloaded into a process, kills it just before its KILL_AT-th change to the file system, counted over all threads.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

static atomic_int changes;

#define COUNTED(name, parameters, arguments)                            \
  int name parameters {                                                 \
    if (++changes == atoi(getenv("KILL_AT"))) kill(getpid(), SIGKILL);  \
    return ((int (*) parameters)dlsym(RTLD_NEXT, #name)) arguments;     \
  }

COUNTED(rename, (const char *from, const char *to), (from, to))
COUNTED(unlink, (const char *path), (path))
COUNTED(rmdir, (const char *path), (path))
COUNTED(symlink, (const char *target, const char *path), (target, path))
COUNTED(chmod, (const char *path, mode_t mode), (path, mode))
COUNTED(unlinkat, (int folder, const char *path, int flags), (folder, path, flags))
COUNTED(mkdir, (const char *path, mode_t mode), (path, mode))
