/* Jobs on random operands through libjm, checked against the reference, with every byte around the output. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <jm.h>

#include "proto/failure.h"

#define assert_ok(call)                 \
    do {                                \
        if ((call) != JM_OK)            \
            fail_msg("%s", jm_error()); \
    } while (0)

enum layout {
    BY_ROWS,
    BY_COLS,
    ODD_ROWS, /* with gaps between the lines, and an odd offset */
    ODD_COLS,
    SCATTERED, /* with gaps between the elements */
    REVERSED,
    PACKED,  /* VNNI */
    SHIFTED, /* by rows, from an odd offset */
    LAYOUT_COUNT
};

enum { TRIAL_A, TRIAL_B, TRIAL_C, TRIAL_D, TRIAL_OPERANDS };

struct trial {
    int64_t m, n, k;    /* k is 0 for an apply job, which has only c and d */
    int64_t batches[2]; /* zeros if there are none */
    jm_type type, d_type;
    enum layout layouts[TRIAL_OPERANDS];
    unsigned on_host; /* bit i: operand i */
    bool omits_c, conjugates;
    const char *program; /* NULL: alpha and beta */
    const char *kernel;
};

extern jm_connection *connection;
extern jm_queue *queue;

/* A test program's main. An argument picks tests by a pattern. */
#define RUN_ON_GPU(tests, argc, argv) run_on_gpu(tests, sizeof(tests) / sizeof *(tests), argc, argv)
int run_on_gpu(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

bool is_simulated(void);

/* The simulated driver's: see simulated/simulated.h. */
atomic_int *map_countdown(void);

void run_trial(const struct trial *trial);

/* The parts of a trial, for jobs of other forms. */
struct held {
    jm_tensor tensor;
    jm_buffer *host;
    char *before;
};

/* The tensor has a type and four sizes. Its elements, in `before`, are random until the caller changes them.
 */
struct held hold_tensor(jm_tensor tensor, enum layout layout);
void place_held(struct held *held, bool on_host);
void release_held(struct held *held);

/* After the job has run, with `held` in the order of its operands. Spoils the outputs' host copies. */
jm_status check_held(const jm_job *job, const struct held *held, uint32_t written, struct failure *failure);

/* Runs the job on `queue`, and fails the test if it fails. */
void run_job(const jm_job *job);

/* y = x over whole buffers of one size. */
void copy_buffer(jm_buffer *to, jm_buffer *from);

/* A device buffer with the host buffer's contents. */
jm_buffer *upload(jm_buffer *host);
