/* A small product's latency on the CPU, beside a client whose job runs far slower than its estimate. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/share.h"

enum { SMALL_SIDE = 256, LARGE_SIDE = 2048, PAGE_FLOATS = 1024, SPARSE_SIDE = 1024 };

static const double seconds = 3, interval_seconds = 20e-3, target_ms = 20;

static jm_tensor new_matrix(const struct bench_device *device, int64_t side, int64_t stride) {
    jm_tensor matrix = jm_matrix(NULL, 0, JM_F32, side, side);
    bench_must(jm_buffer_host(device->connection, side * side * stride * sizeof(float), &matrix.buffer),
               "cannot make a buffer");
    matrix.strides[0] *= stride;
    matrix.strides[1] *= stride;
    return matrix;
}

static jm_tensor filled_matrix(const struct bench_device *device, float value) {
    jm_tensor matrix = new_matrix(device, LARGE_SIDE, 1);
    for (float *element = jm_buffer_data(matrix.buffer), *end = element + LARGE_SIDE * LARGE_SIDE;
         element < end;)
        *element++ = value;
    return matrix;
}

/* Runs the job, and frees its buffers. */
static void run_once(const struct bench_device *device, const char *program, const jm_operand *operands,
                     size_t count) {
    jm_job job = {.struct_size = sizeof job,
                  .kind = program ? JM_APPLY : JM_GEMM,
                  .program = program,
                  .operands = operands,
                  .operand_count = count};
    jobs_run(device->queue, &job, 1);
    for (size_t i = 0; i < count; i++)
        jm_buffer_free(operands[i].tensor.buffer);
}

static void multiply_denormals(const struct bench_device *device) {
    jm_operand operands[] = {{"a", filled_matrix(device, 1e-40F)},
                             {"b", filled_matrix(device, 1e-3F)},
                             {"d", filled_matrix(device, 0)}};
    run_once(device, NULL, operands, 3);
}

static void fill_new_pages(const struct bench_device *device) {
    run_once(device, "y = 1", &(jm_operand){"y", new_matrix(device, SPARSE_SIDE, PAGE_FLOATS)}, 1);
}

static void multiply_new_pages(const struct bench_device *device) {
    jm_operand operands[] = {{"a", new_matrix(device, SPARSE_SIDE, 1)},
                             {"b", new_matrix(device, SPARSE_SIDE, PAGE_FLOATS)},
                             {"d", new_matrix(device, SPARSE_SIDE, 1)}};
    run_once(device, NULL, operands, 3);
}

static void beside(const char *name, void (*neighbour)(const struct bench_device *device)) {
    if (!bench_selected(name))
        return;
    struct clients small;
    clients_spawn(&small, &library_jm, "cpu:0", 1);
    clients_prepare(&small, (struct workload){JM_F32, false, SMALL_SIDE, SMALL_SIDE, 1, 1});
    pid_t pid = fork_bound();
    if (pid == 0) {
        struct bench_device device;
        bench_device_open(&device, "cpu:0");
        for (;;)
            neighbour(&device);
    }
    clients_start(&small, seconds, interval_seconds);
    struct tally tally = clients_finish(&small);
    int status;
    kill(pid, SIGKILL);
    if (waitpid(pid, &status, 0) < 0 || !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        bench_fatal("%s: the neighbour failed", name);
    char row[128];
    snprintf(row, sizeof row, "%s: 99th percentile", name);
    bench_row(row, "ms", LOWER_IS_BETTER, tally.p99_seconds * 1e3, target_ms, "target");
    snprintf(row, sizeof row, "%s: maximum", name);
    bench_row(row, "ms", LOWER_IS_BETTER, tally.worst_seconds * 1e3, target_ms, "target");
    clients_stop(&small);
}

void share_slow_neighbours(void) {
    beside("f32 256^3 on the CPU beside denormals", multiply_denormals);
    beside("f32 256^3 on the CPU beside a program's first touches", fill_new_pages);
    beside("f32 256^3 on the CPU beside a product's first touches", multiply_new_pages);
}
