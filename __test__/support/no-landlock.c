// Preloaded, it makes a process see a kernel without Landlock.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>

#define LANDLOCK_CREATE_RULESET 444

long syscall(long number, ...) {
  if (number == LANDLOCK_CREATE_RULESET) {
    errno = ENOSYS;
    return -1;
  }
  long args[6];
  va_list list;
  va_start(list, number);
  for (int place = 0; place < 6; place++) args[place] = va_arg(list, long);
  va_end(list);
  long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
  return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
