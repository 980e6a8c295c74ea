/* What the parts of a check share: the job's operands, one batch at a time, and the verdict. */
#pragma once

#include "kernels/reference/check_types.h"
#include "kernels/reference/compile.h"
#include "kernels/reference/sums.h"

enum { NODE_EFFORT = 50 };         /* a node takes about as long as this many multiply-adds */
enum { WRONG = 1, UNDECIDED = 2 }; /* the bits of a verdict */

struct checker {
    const struct check_job *finished;
    const jm_job *job;
    struct compiled compiled;
    double effort;
    int64_t batch_sizes[JOB_ROWS]; /* none is 0 */
    int64_t batch;
    struct matrix matrices[JOB_OPERANDS]; /* of that batch */
    struct box *values;                   /* room for one of each node */
    struct sum_space *space;
    struct box sums[BLOCK][BLOCK];
    struct check_result result;
    struct failure *failure;
};

/* checker.c */

void checker_enter_batch(struct checker *checker, int64_t batch);

/* The element of a load's or a take's operand, as it was before the job. */
struct box checker_input(const struct checker *checker, const struct ir_node *node, int64_t row, int64_t col);

/* The value of a node with no arguments, other than acc. */
struct box checker_source(const struct checker *checker, const struct ir_node *node, int64_t row,
                          int64_t col);

/* What the job left in a store's operand. */
long double checker_output(const struct checker *checker, const struct ir_node *store, int64_t row,
                           int64_t col, int half);

/* checker_multiply fills `sums`, and checker_sum gives one of them as this acc node holds it. */
void checker_multiply(struct checker *checker, const struct lines *rows, const struct lines *cols);
struct box checker_sum(const struct checker *checker, const struct ir_node *node, int i, int j);
double checker_sum_effort(const struct checker *checker);

/* Compares an output with the value that went to its store, and returns a verdict. */
int checker_compare(struct checker *checker, const struct ir_node *store, int64_t row, int64_t col,
                    const struct box *value);

/* Unless an element was wrong before, names this one, and then says `why`. Returns WRONG. */
int checker_blame(struct checker *checker, const struct ir_node *store, int64_t row, int64_t col, int half,
                  const char *why);

/* Counts a position. */
void checker_record(struct checker *checker, int verdict);

/* elementwise.c and reduced.c: these choose the positions, for programs without and with reductions or takes.
 */

void check_elementwise(struct checker *checker);
jm_status check_reduced(struct checker *checker);
