/* Preloaded into a real nsys, this holds its launcher up, as a busy node can. nsys then looks for the launcher's
 * semaphore before it is there, and gives up. It happens once for each of the folders that LATE_1 and LATE_2 name.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int is_new(const char *variable) { return mkdir(getenv(variable), 0700) == 0; }

void *sem_open(const char *name, int flags, unsigned mode, unsigned value) {
    void *(*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "sem_open");
    if (flags & O_CREAT && (is_new("LATE_1") || is_new("LATE_2"))) sleep(2);
    return real(name, flags, mode, value);
}
