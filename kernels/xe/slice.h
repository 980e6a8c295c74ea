/* One slice of one run of a plan: its launch, and its place in an arena. */
#pragma once

#include "kernels/xe/plan.h"

struct xe_slice {
    const struct xe_plan *plan;
    const struct arguments *arguments;
    struct slice box;
    struct problem problem; /* the slice's own */
};

/* The working memory. All but `host_arena` are addresses on the device, and the arena there is to be a copy
 * of the host's. */
struct xe_workspace {
    char *host_arena, *arena, *sums, *registers;
};

static inline bool xe_ends_sums(const struct xe_slice *slice) {
    return slice_ends_sums(&slice->plan->slicing, &slice->box);
}

/* At the start of the host's arena. */
void xe_write_launch(const struct xe_slice *slice, const struct xe_workspace *workspace);

/* Once the arena is downloaded. */
bool xe_met_bad_index(const struct xe_slice *slice, const struct xe_workspace *workspace);

/* Between a host operand and its copy in the host's arena. */
void xe_copy_operand(const struct xe_slice *slice, int slot, char *host_arena, bool uploads);

/* The slice's first element of an operand: in place on the device, or else in this arena. */
char *xe_corner(const struct xe_slice *slice, int slot, char *arena);

struct xe_grid {
    uint32_t x, y, z;
};

/* The groups to launch for the plan's own family, for XE_INTERPRET or for XE_REDUCE. */
struct xe_grid xe_grid_of(const struct xe_slice *slice, enum xe_family family);

uint32_t xe_group_items(enum xe_family family);
