/* Runs a lowered program over a region, a few hundred elements to each instruction. */
#pragma once

#include "kernels/cpu/matrix.h"

enum { REGISTER_FILE_BYTES = 512 * KIB };

struct interpreter;

/* With `transposed`, regions and sums have the problem's rows and columns exchanged. NULL if out of memory.
 * `problem` must outlive the result, which is released with free(). */
struct interpreter *interpreter_new(const struct isa *isa, const struct problem *problem, bool transposed);

/* Rough cycles for each element. */
double program_cost(const struct problem *problem, bool transposed);

/* Whether some operand lies column by column. */
bool program_crosses(const struct problem *problem, bool transposed);

/* Sets the constants and scalars, for regions of up to `elements`. */
void interpreter_load(const struct interpreter *interpreter, const struct arguments *arguments,
                      int64_t elements, char *registers);

/* `sums` holds acc for the region, in rows that are `pitch` bytes apart. */
void interpreter_run(const struct interpreter *interpreter, const struct arguments *arguments, int64_t batch,
                     struct region region, const char *sums, ptrdiff_t pitch, char *registers);
