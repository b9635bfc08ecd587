// Heat diffusion along a rod that is split between MPI ranks: stencil [--steps N] [--cells N]
//
// Each step launches three kernels, so a run launches 3 x steps on every rank, and prints that number.
#include <cuda_profiler_api.h>
#include <cuda_runtime.h>
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

// Cells 0 and cells + 1 hold the neighbours' edges.
__global__ void stencil(const float *from, float *to, int cells) {
    int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
    if (i <= cells) to[i] = from[i] + 0.25f * (from[i - 1] - 2.0f * from[i] + from[i + 1]);
}

template <typename T>
__global__ void heat(T *rod, int cells, T amount) {
    int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
    if (i <= cells) rod[i] += amount;
}

namespace halo {
__global__ void pack(const float *rod, float *edges, int cells) {
    edges[threadIdx.x] = rod[threadIdx.x == 0 ? 1 : cells];
}
}  // namespace halo

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, size, steps = 50, cells = 1 << 22;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 1; i + 1 < argc; i += 2) {
        if (!std::strcmp(argv[i], "--steps")) steps = std::atoi(argv[i + 1]);
        if (!std::strcmp(argv[i], "--cells")) cells = std::atoi(argv[i + 1]);
    }
    const int left = (rank + size - 1) % size, right = (rank + 1) % size;
    const int threads = 256, blocks = (cells + threads - 1) / threads;
    const size_t bytes = (cells + 2) * sizeof(float);

    float *rod, *next, *edges;
    check(cudaMalloc(&rod, bytes));
    check(cudaMalloc(&next, bytes));
    check(cudaMalloc(&edges, 2 * sizeof(float)));
    check(cudaMemset(rod, 0, bytes));

    cudaProfilerStart();  // Matters only with "capture: cuda-api".
    for (int step = 0; step < steps; step++) {
        nvtxRangePushA("compute");
        heat<<<blocks, threads>>>(rod, cells, 0.01f * (rank + 1));
        stencil<<<blocks, threads>>>(rod, next, cells);
        std::swap(rod, next);
        nvtxRangePop();

        nvtxRangePushA("halo");
        float mine[2], theirs[2];
        halo::pack<<<1, 2>>>(rod, edges, cells);
        check(cudaMemcpy(mine, edges, sizeof mine, cudaMemcpyDeviceToHost));
        MPI_Sendrecv(&mine[0], 1, MPI_FLOAT, left, 0, &theirs[1], 1, MPI_FLOAT, right, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Sendrecv(&mine[1], 1, MPI_FLOAT, right, 1, &theirs[0], 1, MPI_FLOAT, left, 1, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        check(cudaMemcpy(rod, &theirs[0], sizeof(float), cudaMemcpyHostToDevice));
        check(cudaMemcpy(rod + cells + 1, &theirs[1], sizeof(float), cudaMemcpyHostToDevice));
        nvtxRangePop();
    }
    check(cudaDeviceSynchronize());
    cudaProfilerStop();

    std::printf("rank %d of %d launched %d kernels\n", rank, size, 3 * steps);
    return MPI_Finalize();
}
