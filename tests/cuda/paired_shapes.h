/* Products with ragged edges that an H100 runs in pairs of blocks, which the conformance suite's are too
 * small for. test_choices checks that it still does, and test_programs runs them. */
#pragma once

#include "proto/types.h"

struct test_shape {
    jm_type type;
    int64_t m, n, k;
    bool a_by_cols, b_by_cols;
};

static inline jm_type result_type(jm_type factor) {
    return type_size(factor) == 1 ? type_of_sum(factor, factor) : factor;
}

/* Left to itself, the worker gathers the smaller of these. */
static inline const char *paired_kernel(jm_type factor) {
    return type_size(type_part(factor)) < 4 ? "cuda_wgmma" : "cuda_dmma";
}

static const struct {
    struct test_shape shape;
    bool side_by_side;
} paired_shapes[] = {
    {{JM_BF16, 144, 3480, 280, false, true}, true},    {{JM_BF16, 152, 456, 2768, false, true}, true},
    {{JM_BF16, 200, 424, 2136, false, true}, false},   {{JM_BF16, 4040, 4040, 1024, false, true}, false},
    {{JM_BF16, 3912, 3912, 1024, true, false}, false}, {{JM_BF16, 144, 3480, 280, false, false}, true},
    {{JM_BF16, 1480, 200, 536, false, false}, false},  {{JM_F16, 136, 3592, 208, true, false}, true},
    {{JM_F16, 1104, 72, 1584, true, false}, false},    {{JM_F16, 280, 2288, 232, true, true}, true},
    {{JM_F16, 200, 424, 1944, true, true}, false},     {{JM_S8, 176, 4072, 288, false, true}, true},
    {{JM_S8, 216, 536, 2656, false, true}, false},     {{JM_E4M3, 208, 3680, 272, false, true}, true},
    {{JM_E4M3, 888, 80, 3856, false, true}, false},    {{JM_C32, 296, 400, 2456, false, false}, true},
    {{JM_C32, 80, 4496, 624, false, false}, false},    {{JM_F64, 1296, 4840, 4392, false, true}, true},
    {{JM_F32, 472, 4728, 952, true, false}, true},     {{JM_F32, 4728, 496, 920, true, false}, false},
    {{JM_C128, 152, 4216, 4664, false, false}, true},  {{JM_C128, 80, 4040, 176, false, false}, false},
};

enum { PAIRED_SHAPE_COUNT = sizeof paired_shapes / sizeof *paired_shapes };
