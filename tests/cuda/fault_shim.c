/* Preloaded into the CUDA worker by test_fault. Whenever the FIFO that JM_TEST_FAULT names is opened for
 * writing, it launches a kernel that stores to address 0, which poisons the worker's context. */
#include <cuda_runtime_api.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/cuda/host/driver.h"

static const char kernel[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry fault() { .reg .u64 null; mov.u64 null, 0; st.global.u32 [null], 1; }";

static void *cause_fault(void *path) {
    struct failure failure;
    CUmodule module;
    CUfunction function;
    if (open(path, O_RDONLY | O_CLOEXEC) < 0 || cudaSetDevice(0) || driver_load(&failure) ||
        driver.cuModuleLoadData(&module, kernel) || driver.cuModuleGetFunction(&function, module, "fault"))
        return NULL;
    driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return NULL;
}

__attribute__((constructor)) static void lie_in_wait(void) {
    char *path = getenv("JM_TEST_FAULT");
    pthread_t thread;
    if (!path || strcmp(program_invocation_short_name, "jm-worker-cuda") != 0)
        return;
    mkfifo(path, 0600);
    pthread_create(&thread, NULL, cause_fault, path);
}
