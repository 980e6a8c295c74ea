/* Runs a lowered program over a region, a few hundred elements to each instruction. */
#pragma once

#include <stdatomic.h>

#include "kernels/cpu/listing.h"

enum { REGISTER_FILE_BYTES = 512 * KIB };

/* What a region is run with. */
struct setting {
    const struct arguments *arguments;
    int64_t batch;
    char *registers;
    atomic_bool *met_bad_index; /* set by a take */

    /* Only with reductions: the lane's state, and the problem's row and column at which its arrays start. */
    char *state;
    int held_rows;
    int64_t first_row, first_column;

    const struct problem
        *segment; /* if not NULL, its sizes and strides stand for the interpreter's problem's */
};

struct interpreter;

/* With `transposed`, regions and sums have the problem's rows and columns exchanged. NULL if out of memory.
 * `problem` must outlive the result, which is released with free(). */
struct interpreter *interpreter_new(const struct isa *isa, const struct problem *problem, bool transposed);

/* Likewise, for a listing instead of the problem's program. Its folds too must outlive the result. */
struct interpreter *interpreter_of_listing(const struct isa *isa, const struct problem *problem,
                                           const struct listing *listing, bool transposed);

/* Likewise, for attention's program, whose scores take the place of acc. */
struct interpreter *interpreter_of_scores(const struct isa *isa, const struct problem *problem);

/* Rough cycles for each element. */
double program_cost(const struct problem *problem, bool transposed);

/* Whether some operand lies column by column. */
bool program_crosses(const struct problem *problem, bool transposed);

/* Sets the constants and scalars, for regions of up to `elements`. */
void interpreter_load(const struct interpreter *interpreter, const struct arguments *arguments,
                      int64_t elements, char *registers);

/* `sums` holds acc for the region. */
void interpreter_run(const struct interpreter *interpreter, const struct setting *setting,
                     struct region region, struct grid sums);
