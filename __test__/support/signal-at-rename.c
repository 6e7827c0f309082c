// Preloaded into a process, sends it the signal number SIGNAL just before it renames a file to the path RENAMED_TO.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int rename(const char *from, const char *to) {
  const char *awaited = getenv("RENAMED_TO");
  if (awaited && !strcmp(to, awaited)) kill(getpid(), atoi(getenv("SIGNAL")));
  return ((int (*)(const char *, const char *))dlsym(RTLD_NEXT, "rename"))(from, to);
}
