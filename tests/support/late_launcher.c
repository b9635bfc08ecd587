/* Preloaded into a real nsys, this holds its launcher up once, as a busy node can. nsys then looks for the launcher's
 * semaphore before it is there, and gives up. The folder that LATE_ONCE names is made the first time.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

void *sem_open(const char *name, int flags, unsigned mode, unsigned value) {
    void *(*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "sem_open");
    if (flags & O_CREAT && mkdir(getenv("LATE_ONCE"), 0700) == 0) sleep(2);
    return real(name, flags, mode, value);
}
