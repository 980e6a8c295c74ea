/* cuda_take: element-wise programs that take rows from tables. */
#include "kernels/cuda/host/row_kernel.h"

enum { THREADS = 256, BYTES_IN_FLIGHT = 64, THREAD_CYCLES = 100 };

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    (void)kernel;
    struct row_shape shape = walking_shape(problem, THREADS);
    int bytes = column_bytes(problem, problem->program->read);
    shape.rounds = walking_rounds(problem, &shape, BYTES_IN_FLIGHT / MAX(bytes, 1));
    choose_rows(gpu, problem, "take", &shape, THREAD_CYCLES, choice);
    snprintf(reason, CHOICE_REASON, "generated code, %d elements at a time", shape.width);
    return true;
}

static const struct gpu_kernel kernels[] = {{.name = "cuda_take", .features = FEATURE_TAKE}};

const struct family take_family = {kernels, 1, choose, launch_rows, NULL};
