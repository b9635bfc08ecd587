// launches COUNT hang|abort: each rank launches COUNT kernels and waits for them. Then all hang, or the last aborts.
#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

__global__ void tick(int *counter) { ++*counter; }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, size, *counter;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    cudaMalloc(&counter, sizeof(int));
    for (long i = std::atol(argv[1]); i > 0; i--) tick<<<1, 1>>>(counter);
    if (cudaDeviceSynchronize() != cudaSuccess) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    std::printf("rank %d ready\n", rank);
    std::fflush(stdout);
    if (!std::strcmp(argv[2], "abort") && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 7);
    for (;;) sleep(1);
}
