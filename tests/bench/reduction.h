/* A job of the `reduce` suite, on random data that peer_reduce.py maps too. That script judges every result.
 */
#pragma once

#include "tests/bench/product.h"
#include "tests/bench/script.h"

enum { REDUCTION_MAX_OPERANDS = 4, ANSWER_TEXT = 256 };

/* A dense matrix. A product's b is given, and lies, transposed. */
struct reduction_operand {
    const char *name;
    jm_type type;
    int64_t rows, columns;
    enum { INPUT, OUTPUT } role;
};

struct reduction_case {
    const char *task; /* of reduce_truth.py */
    char program[128];
    struct reduction_operand operands[REDUCTION_MAX_OPERANDS];
};

/* Must not be moved once open. */
struct reduction {
    const struct bench_device *device;
    struct reduction_case what;
    bool on_device;
    jm_tensor host[REDUCTION_MAX_OPERANDS];
    int descriptors[REDUCTION_MAX_OPERANDS]; /* of those */
    jm_operand operands[REDUCTION_MAX_OPERANDS];
    jm_job job;
};

/* Makes the host's buffers, and has the judge work out the right answers. */
void reduction_open(struct reduction *reduction, const struct bench_device *device,
                    const struct reduction_case *what, const struct script *judge);
void reduction_close(struct reduction *reduction);

/* Moves the job to device buffers of its own, but for the operand `kept`, which may be NULL. */
void reduction_upload(struct reduction *reduction, const char *kept);

/* Runs the job once and brings its outputs to the host. Returns why it failed, or NULL. */
const char *reduction_run(const struct reduction *reduction);

/* Asks the judge about the outputs on the host, and reports wrong ones with bench_error. */
bool reduction_is_right(const struct script *judge, const char *name, const char *author, bool has_bf16_sums);

/* Has another script map the operands. It will answer with a line. */
void reduction_show(const struct reduction *reduction, const struct script *script);

/* Sends what was written to the script, and ends the run unless it answers. The answer lasts until the next.
 */
const char *script_answer(const struct script *script);

/* reduce_crowd.c: a process for each query of a search, beside as many with PyTorch on `peer_device`. */
enum { CROWD_SIZE = 12 };
void reduce_crowd(const char *name, const struct reduction *search, const struct script *judge,
                  const char *peer_device);
