/* A job on random data, ready to be timed and checked.
 *
 * Every input repeats one pattern of random elements, so a peer can be given the same data, a device is
 * filled without a large upload, and a check has only the result to read back. */
#pragma once

#include "proto/arithmetic.h"
#include "tests/bench/bench.h"
#include "tests/bench/shapes.h"

enum { PATTERN_LENGTH = 262139 }; /* a prime, so that no two rows are alike */
enum { PRODUCT_A, PRODUCT_B, PRODUCT_D, PRODUCT_MAX_OPERANDS = 6 };

struct bench_device {
    jm_connection *connection;
    jm_queue *queue;
    jm_buffer *staging;
};

void bench_device_open(struct bench_device *device, const char *name);
void bench_device_close(struct bench_device *device);

/* Must not be moved once open. The caller may change `job` and the tensors' offsets and strides. */
struct product {
    const struct bench_device *device;
    bool on_device;
    char name[128];
    jm_job job;
    jm_operand operands[PRODUCT_MAX_OPERANDS];
};

/* d = a*b, in device or host buffers. A job of kind JM_APPLY comes from a NULL shape. */
void product_open(struct product *product, const struct bench_device *device, bool on_device,
                  const struct shape *shape, jm_type input, jm_type output);
void product_close(struct product *product);

/* With buffers that hold any of the shapes, since filling fresh memory takes longer than most products. */
void product_open_for_any(struct product *product, const struct bench_device *device, bool on_device,
                          const struct shape *shapes, int count, jm_type input, jm_type output);
void product_reshape(struct product *product, const struct shape *shape);

/* Adds a random row-major operand for the job's program. */
void product_add(struct product *product, const char *name, jm_type type, int64_t rows, int64_t columns);

double product_flops(const struct product *product);

/* Writes the first `count` elements of the buffer of the input at this place in the operands. */
void pattern_fill(void *data, jm_type type, int place, uint64_t count);

/* Runs the job, queued back to back. */
void jobs_run(jm_queue *queue, const jm_job *job, int repeats);
struct contender product_contender(struct product *product);

void tensor_copy(const struct bench_device *device, jm_tensor to, jm_tensor from);

/* Where a result lies: read() copies out bytes at an offset from the start of its buffer. */
struct result {
    const char *author;
    void (*read)(const void *context, uint64_t offset, void *to, size_t size);
    const void *context;
};

struct result result_in_memory(const char *author, const void *data);

/* Compares a grid of elements, corners included, with the reference; reports a wrong one with bench_error.
 * A peer's result is laid out as jm's is. With a NULL peer, runs the job once and checks that. */
bool product_check(struct product *product, const struct result *peer);

/* Zeroes that grid in d's host buffer, so that no one passes on another's result. */
void product_clear_sample(struct product *product);

/* The relative root-mean-square error of a plain real product, over the same grid. */
double product_error(const struct product *product, const struct result *peer);
