#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/clock.h"
#include "tests/bench/share.h"

enum { CHURNERS = 3, CHURN_SIDE = 1024 };

static const double seconds = 2, interval_seconds = 500e-6;

static void latency_rows(const char *name, struct tally tally, double target_ms) {
    char row[128];
    snprintf(row, sizeof row, "%s: 99th percentile", name);
    bench_row(row, "ms", LOWER_IS_BETTER, tally.p99_seconds * 1e3, target_ms, "target");
    snprintf(row, sizeof row, "%s: maximum", name);
    bench_row(row, "ms", LOWER_IS_BETTER, tally.worst_seconds * 1e3, target_ms, "target for the percentile");
}

static void beside_a_large_client(struct clients *small, const char *name) {
    struct clients large;
    clients_spawn(&large, &library_jm, SHARED_GPU, 1);
    clients_prepare(&large, bf16_cube(16384));
    /* Alone both before and after, since a card slows as it heats. */
    clients_start(&large, seconds / 2, 0);
    double alone = clients_finish(&large).rate / 2;
    clients_start(&large, seconds, 0);
    clients_start(small, seconds, interval_seconds);
    latency_rows(name, clients_finish(small), 3);
    double beside = clients_finish(&large).rate;
    clients_start(&large, seconds / 2, 0);
    alone += clients_finish(&large).rate / 2;
    bench_row("bf16 16384^3 beside 256^3", "jobs/s", HIGHER_IS_BETTER, beside, alone, "jm alone");
    clients_stop(&large);
}

/* Connects, allocates, uploads, submits a program that no cache has, and is killed: before that job's end
 * one time in two. */
_Noreturn static void live_briefly(void) {
    struct bench_device device;
    struct product product;
    char program[64];
    bench_device_open(&device, SHARED_GPU);
    product_open(&product, &device, true, NULL, JM_F32, JM_F32);
    product_add(&product, "y", JM_F32, CHURN_SIDE, CHURN_SIDE);
    snprintf(program, sizeof program, "y = y*y + %.6f", (double)(now_ns() % SECOND) / 1000);
    product.job.program = program;
    jm_ticket ticket;
    bench_must(jm_submit(device.queue, &product.job, &ticket), "a job was refused");
    if (getpid() % 2)
        bench_must(jm_wait(device.queue, ticket, -1, NULL), "a job failed");
    raise(SIGKILL);
    _exit(1);
}

_Noreturn static void churn_until(uint64_t end) {
    int status;
    while (now_ns() < end) {
        pid_t pid = fork_bound();
        if (pid == 0)
            live_briefly();
        if (waitpid(pid, &status, 0) < 0 || !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
            _exit(1);
    }
    _exit(0);
}

static void beside_churn(struct clients *small, const char *name) {
    pid_t churners[CHURNERS];
    uint64_t end = now_ns() + (uint64_t)(seconds * SECOND);
    for (int i = 0; i < CHURNERS; i++)
        if ((churners[i] = fork_bound()) == 0)
            churn_until(end);
    clients_start(small, seconds, interval_seconds);
    struct tally tally = clients_finish(small);
    for (int i = 0, status; i < CHURNERS; i++)
        if (waitpid(churners[i], &status, 0) < 0 || status)
            bench_fatal("%s: a short-lived client failed", name);
    latency_rows(name, tally, 1);
}

void share_neighbours(void) {
    static const char large_name[] = "bf16 256^3 beside 16384^3",
                      churn_name[] = "bf16 256^3 while clients come and die";
    struct clients small;
    clients_spawn(&small, &library_jm, SHARED_GPU, 1);
    clients_prepare(&small, bf16_cube(256));
    if (bench_selected(large_name))
        beside_a_large_client(&small, large_name);
    if (bench_selected(churn_name))
        beside_churn(&small, churn_name);
    clients_stop(&small);
}
