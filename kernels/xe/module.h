/* The embedded SPIR-V, and the constants that specialize it. Each module has one kernel, named `run`, whose
 * one argument points to a struct xe_launch. */
#pragma once

#include "kernels/xe/gpu.h"
#include "kernels/xe/launch.h"

enum xe_family { XE_APPLY, XE_INTERPRET, XE_REDUCE, XE_GENERAL, XE_XMX, XE_XMX_BLOCK };

struct xe_spirv {
    const char *name;
    enum xe_family family;
    int lanes; /* 0 unless it multiplies */
    bool fp64;
    const uint8_t *start, *end;
};

/* Ends with a NULL name. */
extern const struct xe_spirv xe_spirv_table[];

/* Equal variants have equal bytes. */
struct xe_variant {
    const struct xe_spirv *spirv;
    uint32_t first, end; /* the ids of the constants to pass: a driver refuses one that the module lacks */
    uint64_t constants[XE_CONSTANT_END];
};

/* With no program folded in. `sum_type` matters only to products. */
void xe_built_in_variant(const struct xe_gpu *gpu, enum xe_family family, jm_type sum_type,
                         struct xe_variant *variant);

/* The options to compile a variant with. */
const char *xe_build_flags(const struct xe_variant *variant);
