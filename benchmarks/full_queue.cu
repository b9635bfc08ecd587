// full_queue: two threads queue kernels, copies and memsets faster than the GPU runs them, without end.
#include <thread>

const int BYTES = 40960;

__global__ void spin(long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) {}
}

void launch() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    char *data;
    cudaMalloc(&data, 2 * BYTES);
    do {
        for (int k = 0; k < 1000; k++) {
            spin<<<1, 1, 0, stream>>>(30000);
            cudaMemcpyAsync(data, data + BYTES, BYTES, cudaMemcpyDeviceToDevice, stream);
            cudaMemsetAsync(data, 0, BYTES, stream);
        }
    } while (cudaStreamSynchronize(stream) == cudaSuccess);
}

int main() {
    std::thread(launch).detach();
    launch();
    return 1;
}
