/* Whether a family of kernels can run a problem, what that costs, and how large its slices are. All are pure
 * functions of the problem and the device. */
#pragma once

#include "kernels/slicer/slicer.h"
#include "kernels/xe/layout.h"
#include "kernels/xe/program.h"

/* The working memory that a slice may count on: for its launch and staged operands, for sums that pass from
 * launch to launch, and for the interpreter's values. */
enum { XE_ARENA_BYTES = 16 << 20, XE_SUMS_BYTES = 16 << 20, XE_REGISTER_BYTES = 16 << 20 };

struct xe_plan {
    const struct xe_gpu *gpu;
    enum xe_family family;
    enum xe_program_mode mode;
    bool is_transfer; /* a copy of one unbroken run of bytes, which needs no kernel */
    bool uses_rates;  /* its times come from the measured rates */
    int block_output; /* the slot that 2D block stores write, or XE_NO_SLOT */
    struct slicing slicing;

    /* An arena holds a slice's launch, then its staged inputs, operands that are both, and outputs. With
     * tables, the word that tells of a bad index lies at `download_start`. */
    int64_t offsets[MAX_SLOTS];
    int64_t upload_end, download_start, end;
};

/* The seconds that the job should take, or a negative number. Either way `reason` says why. */
double xe_estimate(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                   char *reason, size_t reason_size);

/* Returns false for TOO_MANY_SLICES. */
bool xe_make_plan(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                  struct xe_plan *plan);

double xe_slice_seconds(const struct xe_plan *plan, const struct problem *slice);

/* Whether 2D block transfers read or write the operand. */
bool xe_is_surface(const struct xe_plan *plan, int slot);

/* What the back end's part_width gives. */
int64_t xe_part_width(const struct problem *problem);

/* How many values an element keeps between launches: the parts of a product's sum, or reductions' arguments.
 */
int xe_sum_parts(const struct problem *problem);

/* The room that a slice's sums take between launches. */
uint64_t xe_sums_bytes(const struct problem *slice);
