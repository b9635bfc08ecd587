// Launches kernels without end, and keeps the number that have run in the file `count`: busy MICROSECONDS [PER_WAIT]
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

__global__ void spin(long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) {}
}

int main(int argc, char **argv) {
    int per_wait = argc > 2 ? atoi(argv[2]) : 10;
    int file = open("count", O_RDWR | O_CREAT, 0666);
    if (ftruncate(file, sizeof(long))) return 1;
    volatile long *count = (long *)mmap(0, sizeof(long), PROT_WRITE, MAP_SHARED, file, 0);
    for (;; *count += per_wait) {
        for (int k = 0; k < per_wait; k++) spin<<<1, 1>>>(atol(argv[1]) * 1500);
        cudaDeviceSynchronize();
    }
}
