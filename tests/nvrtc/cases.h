/* What the worker may ask NVRTC for: each kernel, plain and with generated programs, for each GPU. */
#pragma once

#include "kernels/cuda/host/family.h"

struct test_case {
    char group[96]; /* an engine, plain or fused; or an apply program */
    struct entry entry;
    const char *source; /* the program as a user writes it, or NULL */
    char *generated;
    int operand_count, arch;
};

/* Sorted by group. Within one, neighbours differ in their GPU where they can. Exits if a case is refused. */
const struct test_case *list_cases(int *count);
