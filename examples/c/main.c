/* Calls the code that `copyplan compile examples/smooth.json` writes, and checks every element.
 *
 * Usage: main [IMAGE]. IMAGE is smooth.cubin or smooth.fatbin; leave it out if nvcc linked the
 * kernels in. docs/c-api.md has the build commands.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "smooth.h"

enum { N = 50 };

static void fail(const char* what, const char* why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) fail("CUDA", cudaGetErrorString(error));
}

static void check(int32_t status) {
    if (status == COPYPLAN_WRONG_ARCHITECTURE) fail("compile with this GPU's --arch", cp_smooth_error_message());
    if (status != COPYPLAN_OK) fail("smooth", cp_smooth_error_message());
}

static void* read_file(const char* path) {
    FILE* file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void* bytes = size > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)size) : NULL;
    if (!bytes || fread(bytes, (size_t)size, 1, file) != 1) fail(path, "cannot be read");
    fclose(file);
    return bytes;
}

int main(int argc, char** argv) {
    static double result[N][N][4];
    void* image = argc > 1 ? read_file(argv[1]) : NULL;
    void *pinned, *device;
    cudaStream_t stream;
    check_cuda(cudaMallocHost(&pinned, sizeof(double[N + 2][N + 2][6])));
    check_cuda(cudaMalloc(&device, sizeof result));
    check_cuda(cudaStreamCreate(&stream));

    double(*h)[N + 2][6] = (double(*)[N + 2][6])pinned;
    for (int i = 0; i < N + 2; ++i)
        for (int j = 0; j < N + 2; ++j)
            for (int k = 0; k < 6; ++k) h[i][j][k] = 1000 * i + 10 * j + k;

    cp_smooth_handle* handle;
    check(cp_smooth_create(&handle, image));
    check(cp_smooth_run(handle, device, pinned, N, stream));
    check_cuda(cudaMemcpyAsync(result, device, sizeof result, cudaMemcpyDeviceToHost, stream));
    check(cp_smooth_wait(handle, stream));

    for (int i = 0; i < N; ++i)
        for (int j = 0; j < N; ++j)
            for (int k = 0; k < 4; ++k) {
                const double* row = h[i + 1][j + 1] + 1;
                if (result[i][j][k] != (k == 0 ? row[0] + row[3] : row[k])) fail("smooth", "wrong result");
            }

    cp_smooth_destroy(handle);
    free(image);
    check_cuda(cudaStreamDestroy(stream));
    check_cuda(cudaFree(device));
    check_cuda(cudaFreeHost(pinned));
    printf("all %d elements are right\n", N * N * 4);
    return EXIT_SUCCESS;
}
