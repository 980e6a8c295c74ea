/* Many clients with small jobs: rates beside cuBLAS, alone and under NVIDIA MPS. */
#include <math.h>
#include <stdio.h>

#include "tests/bench/mps.h"
#include "tests/bench/share.h"
#include "tests/bench/suites.h"

enum { ROUNDS = 3, MANY = 12 };

static const double turn_seconds = 0.2;

static double median_of_three(const double rates[ROUNDS]) {
    return fmax(fmin(rates[0], rates[1]), fmin(fmax(rates[0], rates[1]), rates[2]));
}

/* Times the groups in turn on one workload, and gives each one's median rate. */
static void race(struct clients *const *groups, int count, struct workload workload, double *medians) {
    double rates[MAX_CONTENDERS][ROUNDS];
    for (int i = 0; i < count; i++)
        clients_prepare(groups[i], workload);
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++) {
            clients_start(groups[i], turn_seconds, 0);
            rates[i][round] = clients_finish(groups[i]).rate;
        }
    for (int i = 0; i < count; i++)
        medians[i] = median_of_three(rates[i]);
}

static void cpu_round_trip(void) {
    static const char name[] = "1 client, f32 16^3 on the CPU: round trip";
    if (!bench_selected(name))
        return;
    struct clients jm;
    double rate;
    clients_spawn(&jm, &library_jm, "cpu:0", 1);
    race((struct clients *[]){&jm}, 1, (struct workload){JM_F32, false, 16, 16, 1, 1}, &rate);
    bench_row(name, "us", LOWER_IS_BETTER, 1e6 / rate, 3, "target");
    clients_stop(&jm);
}

#ifdef BENCH_CUDA

static void one_client(void) {
    static const char name[] = "1 client, bf16 256^3";
    if (!bench_selected(name))
        return;
    struct clients jm, cublas;
    double rates[2];
    clients_spawn(&jm, &library_jm, SHARED_GPU, 1);
    clients_spawn(&cublas, &library_cublas, SHARED_GPU, 1);
    race((struct clients *[]){&jm, &cublas}, 2, bf16_cube(256), rates);
    bench_row(name, "jobs/s", HIGHER_IS_BETTER, rates[0], rates[1], "cuBLAS");
    clients_stop(&jm);
    clients_stop(&cublas);
}

static void spawn_under_mps(struct clients *clients) {
    mps_start();
    clients_spawn(clients, &library_cublas, SHARED_GPU, MANY);
    clients_prepare(clients, bf16_cube(256));
    mps_confirm();
}

static void many_clients(void) {
    const struct {
        const char *name;
        struct workload workload;
    } cases[] = {{"12 clients, bf16 256^3", bf16_cube(256)},
                 {"12 clients, bf16 from 64^3 to 512^3", {JM_BF16, true, 64, 512, 8, 256}},
                 {"12 clients, bf16 1024^3", bf16_cube(1024)},
                 {"12 clients, host f64 from 32^3 to 512^3", {JM_F64, false, 32, 512, 1, 512}},
                 {"12 clients, host c128 from 32^3 to 512^3", {JM_C128, false, 32, 512, 1, 512}}};
    struct clients jm = {0}, mps, openblas;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (!bench_selected(cases[i].name))
            continue;
        if (!jm.size) {
            clients_spawn(&jm, &library_jm, SHARED_GPU, MANY);
            clients_spawn(&openblas, &library_openblas, SHARED_GPU, MANY);
            spawn_under_mps(&mps);
        }
        double rates[3];
        bool on_device = cases[i].workload.on_device;
        race((struct clients *[]){&jm, &mps, &openblas}, on_device ? 2 : 3, cases[i].workload, rates);
        bench_row(cases[i].name, "jobs/s", HIGHER_IS_BETTER, rates[0], rates[1], "cuBLAS under MPS");
        if (!on_device)
            bench_row(cases[i].name, "jobs/s", HIGHER_IS_BETTER, rates[0], rates[2], "one-thread OpenBLAS");
    }
    if (!jm.size)
        return;
    clients_stop(&jm);
    clients_stop(&openblas);
    clients_stop(&mps);
    mps_stop();
}

static void crowd(void) {
    static const char name[] = "128 clients, bf16 256^3";
    if (!bench_selected(name))
        return;
    struct clients all, few;
    double rates[2];
    clients_spawn(&all, &library_jm, SHARED_GPU, MAX_CLIENTS);
    clients_spawn(&few, &library_jm, SHARED_GPU, MANY);
    race((struct clients *[]){&all, &few}, 2, bf16_cube(256), rates);
    bench_row(name, "jobs/s", HIGHER_IS_BETTER, rates[0], rates[1], "jm with 12 clients");
    clients_start(&all, turn_seconds, 0);
    struct tally tally = clients_finish(&all);
    bench_row("128 clients: the slowest", "jobs/s", HIGHER_IS_BETTER, tally.slowest_rate,
              tally.rate / MAX_CLIENTS, "their mean");
    clients_stop(&all);
    clients_stop(&few);
}

#endif

void suite_share(void) {
    cpu_round_trip();
    share_slow_neighbours();
#ifdef BENCH_CUDA
    if (bench_has_device(SHARED_GPU)) {
        one_client();
        many_clients();
        crowd();
        share_newcomers();
        share_neighbours();
        return;
    }
#endif
    fputs("jm-bench: the other cases were skipped: they need an NVIDIA GPU, and a build with CUDA\n", stderr);
}
