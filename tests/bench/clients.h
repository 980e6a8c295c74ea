/* Processes that run small products at the same time, each waiting for every result. */
#pragma once

#include <sys/types.h>

#include "tests/bench/product.h"

/* Each client has its own `shape_count` shapes, whose sizes are multiples of `grain` from `least` to `most`.
 */
struct workload {
    jm_type type;
    bool on_device;
    int least, most, grain, shape_count;
};

/* A way to multiply. The product is jm's in any case, for its shapes and its data. */
struct library {
    const char *name;
    void (*open)(const struct product *product); /* its shape is the workload's largest */
    void (*multiply)(const struct product *product);
    const void *(*fetch_result)(const struct product *product); /* NULL for jm itself */
    void (*close)(void);
    uint64_t (*free_device_memory)(void);
};

extern const struct library library_jm, library_cublas, library_openblas;

struct tally {
    double rate, slowest_rate; /* jobs a second: of all together, and of the slowest client */
    double p99_seconds, worst_seconds;
};

enum { MAX_CLIENTS = 128 };

struct clients {
    int size;
    pid_t pids[MAX_CLIENTS];
    int sockets[MAX_CLIENTS];
};

/* The caller must not have used CUDA. */
void clients_spawn(struct clients *clients, const struct library *library, const char *device, int size);
void clients_stop(struct clients *clients);

/* Has each client set up the workload and check its results. */
void clients_prepare(struct clients *clients, struct workload workload);

/* With an interval, jobs arrive on that schedule, and a latency counts from when its job was due. */
void clients_start(struct clients *clients, double seconds, double interval_seconds);
struct tally clients_finish(struct clients *clients);

uint64_t clients_free_device_memory(struct clients *clients);

/* A child that ends with this process. */
pid_t fork_bound(void);
