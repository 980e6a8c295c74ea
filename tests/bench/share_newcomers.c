#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/clock.h"
#include "tests/bench/share.h"

enum { JM_STARTS = 21, CUBLAS_STARTS = 3, NEWCOMERS = 32 };

/* Each writes the clock to `output` as it gets its result. A fork of this process would first have to copy
 * its mappings of cuBLAS, and then drop them, which takes longer than all that jm does. */
static pid_t start_with_jm(int output) {
    char *self = realpath("/proc/self/exe", NULL), path[PATH_MAX + 64];
    if (!self)
        bench_fatal("cannot find this program: %m");
    snprintf(path, sizeof path, "%.*s/../lib/jm-bench/first-result", (int)(strrchr(self, '/') - self), self);
    free(self);
    pid_t pid;
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ||
        posix_spawn(&pid, path, &actions, NULL, (char *[]){path, SHARED_GPU, NULL}, environ))
        bench_fatal("cannot start %s", path);
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

/* cuBLAS is already loaded here, which spares it part of its cost. */
static pid_t start_with_cublas(int output) {
    pid_t pid = fork_bound();
    if (pid)
        return pid;
    struct product product = {.on_device = true};
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++)
        product.operands[place].tensor = jm_matrix(NULL, 0, JM_BF16, 256, 256);
    library_cublas.open(&product);
    library_cublas.multiply(&product);
    library_cublas.fetch_result(&product);
    uint64_t finished = now_ns();
    _exit(write(output, &finished, sizeof finished) != sizeof finished);
}

static double milliseconds_to_result(pid_t (*start)(int)) {
    int ends[2], status;
    if (pipe(ends) < 0)
        bench_fatal("cannot make a pipe: %m");
    uint64_t started = now_ns(), finished;
    pid_t pid = start(ends[1]);
    close(ends[1]);
    if (read(ends[0], &finished, sizeof finished) != sizeof finished || waitpid(pid, &status, 0) < 0 ||
        status)
        bench_fatal("a new process got no result, or a wrong one");
    close(ends[0]);
    return (double)(finished - started) / MILLISECOND;
}

static int compare(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double median_start(pid_t (*start)(int), int count) {
    double times[JM_STARTS];
    for (int i = 0; i < count; i++) {
        usleep(20000); /* the worker falls asleep, as it would between users' commands */
        times[i] = milliseconds_to_result(start);
    }
    qsort(times, count, sizeof *times, compare);
    return times[count / 2];
}

/* Buffers of 8 x 8 are too small to count. */
static double mebibytes_each(struct clients *observer, const struct library *library, int count) {
    struct clients newcomers;
    double before = (double)clients_free_device_memory(observer);
    clients_spawn(&newcomers, library, SHARED_GPU, count);
    clients_prepare(&newcomers, bf16_cube(8));
    double after = (double)clients_free_device_memory(observer);
    clients_stop(&newcomers);
    return (before - after) / count / (1 << 20);
}

void share_newcomers(void) {
    static const char time_name[] = "new process: first result", memory_name[] = "new process: device memory";
    if (bench_selected(time_name))
        bench_row(time_name, "ms", LOWER_IS_BETTER, median_start(start_with_jm, JM_STARTS),
                  median_start(start_with_cublas, CUBLAS_STARTS), "cuBLAS");
    if (!bench_selected(memory_name))
        return;
    struct clients observer;
    clients_spawn(&observer, &library_cublas, SHARED_GPU, 1);
    double jm = mebibytes_each(&observer, &library_jm, NEWCOMERS);
    bench_row(memory_name, "MiB", LOWER_IS_BETTER, jm, mebibytes_each(&observer, &library_cublas, 1),
              "cuBLAS");
    clients_stop(&observer);
}
