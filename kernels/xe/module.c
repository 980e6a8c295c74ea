#include "kernels/xe/module.h"

#include <string.h>

void xe_built_in_variant(const struct xe_gpu *gpu, enum xe_family family, jm_type sum_type,
                         struct xe_variant *variant) {
    int lanes = family >= XE_GENERAL ? gpu->lanes : 0;
    const struct xe_spirv *spirv = xe_spirv_table;
    while (spirv->family != family || spirv->lanes != lanes || spirv->fp64 != gpu->fp64)
        spirv++;
    memset(variant, 0, sizeof *variant);
    variant->spirv = spirv;
    variant->first = family == XE_APPLY ? XE_CONSTANT_NODE_COUNT : 0;
    variant->end = family == XE_REDUCE ? 0 : XE_CONSTANT_NODES;
    if (family == XE_INTERPRET)
        variant->end = 1 + (gpu->fp64 ? XE_CONSTANT_F64_FUNCTIONS : XE_CONSTANT_F32_FUNCTIONS);
    if (family >= XE_GENERAL)
        variant->constants[XE_CONSTANT_SUM_TYPE] = sum_type;
}

#define COMMON_FLAGS "-ze-opt-greater-than-4GB-buffer-required -cl-fp32-correctly-rounded-divide-sqrt"

const char *xe_build_flags(const struct xe_variant *variant) {
    return variant->spirv->family >= XE_XMX ? COMMON_FLAGS " -ze-opt-large-register-file" : COMMON_FLAGS;
}
