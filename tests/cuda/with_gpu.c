/* with-gpu COMMAND...: runs a test, which is skipped only where CUDA itself sees no GPU. With one there, a
 * test that finds none has failed, since its worker did not start. */
#include <cuda_runtime_api.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FAILED = 1, SKIPPED = 77 };

int main(int argc, char **argv) {
    int version = 0, count, status;
    cudaDriverGetVersion(&version);
    cudaError_t error = cudaGetDeviceCount(&count);
    if (!version || error == cudaErrorNoDevice || error == cudaErrorStubLibrary) {
        puts("no NVIDIA GPU to test");
        return SKIPPED;
    }
    pid_t child;
    if (argc < 2 || posix_spawnp(&child, argv[1], NULL, NULL, argv + 1, environ) ||
        waitpid(child, &status, 0) < 0)
        return FAILED;
    return status ? FAILED : 0;
}
