/* The combinations are those of the appendix to the sycl_ext_oneapi_matrix specification, by Intel and the
 * contributors to intel/llvm (sycl/doc/extensions/experimental/sycl_ext_matrix, as in the fork lilohuang/llvm
 * at f3aadb6b). Block IO follows Khronos's SPV_INTEL_2d_block_io, the capability tables of
 * intel/compute-runtime, and cuTensorMapEncodeTiled in NVIDIA's CUDA 13.0. */
#include "client/lib/query.h"

/* clang-format off */
#define EXACTLY(m, n, k) {m, n, k, 0, 0, 0}
#define UP_TO(m, n, k) {0, 0, 0, m, n, k}
#define ROWS_UP_TO(m, n, k) {0, n, k, m, 0, 0}

#define ROW(in, c, d, shapes) {JM_##in, JM_##in, JM_##c, JM_##d, JM_PRECISION_FULL, shapes}
#define TF32(shapes) {JM_F32, JM_F32, JM_F32, JM_F32, JM_PRECISION_TF32, shapes}
#define ANY_8_BIT_INTEGERS(shapes)                             \
    {JM_U8, JM_U8, JM_S32, JM_S32, JM_PRECISION_FULL, shapes}, \
    {JM_U8, JM_S8, JM_S32, JM_S32, JM_PRECISION_FULL, shapes}, \
    {JM_S8, JM_U8, JM_S32, JM_S32, JM_PRECISION_FULL, shapes}, \
    {JM_S8, JM_S8, JM_S32, JM_S32, JM_PRECISION_FULL, shapes}

#define XE_SHAPES(in, c, d)                                                  \
    ROW(in, c, d, ROWS_UP_TO(8, 16, 16)), ROW(in, c, d, EXACTLY(16, 16, 16)), \
    ROW(in, c, d, EXACTLY(1, 64, 16)),    ROW(in, c, d, EXACTLY(1, 64, 32)),  \
    ROW(in, c, d, EXACTLY(32, 64, 16)),   ROW(in, c, d, EXACTLY(32, 64, 32))
#define WMMA_SHAPES(in, c, d) \
    ROW(in, c, d, EXACTLY(16, 16, 16)), ROW(in, c, d, EXACTLY(8, 32, 16)), ROW(in, c, d, EXACTLY(32, 8, 16))
#define MFMA_SHAPES(in, sum) ROW(in, sum, sum, EXACTLY(32, 32, 8)), ROW(in, sum, sum, EXACTLY(16, 16, 16))

/* c and d may each be f32 or the inputs' type. */
#define WIDE_OR_NARROW_SUMS(SHAPES, in) \
    SHAPES(in, F32, F32), SHAPES(in, in, F32), SHAPES(in, F32, in), SHAPES(in, in, in)

/* Each generation has the rows of the one before, and then its own. */
static const jm_combination amx[] = {
    ANY_8_BIT_INTEGERS(UP_TO(16, 16, 64)),
    ROW(BF16, F32, F32, UP_TO(16, 16, 32)),
    ROW(F16, F32, F32, UP_TO(16, 16, 32)),
    TF32(UP_TO(16, 16, 16)),
};
enum { SPR_ROWS = 5, GNR_ROWS = 6 };

static const jm_combination wmma[] = {
    WIDE_OR_NARROW_SUMS(WMMA_SHAPES, F16),
    WMMA_SHAPES(S8, S32, S32),
    WMMA_SHAPES(U8, S32, S32),
    WMMA_SHAPES(BF16, F32, F32),
    TF32(EXACTLY(16, 16, 8)),
    ROW(F64, F64, F64, EXACTLY(8, 8, 4)),
};
enum { SM_70_ROWS = 12, SM_72_ROWS = 18 };

static const jm_combination xmx_8_lanes[] = {
    ANY_8_BIT_INTEGERS(ROWS_UP_TO(8, 8, 32)),
    ROW(F16, F32, F32, ROWS_UP_TO(8, 8, 16)),
    ROW(F16, F32, F32, EXACTLY(32, 32, 16)), /* in the specification, though SYCL's runtime omits it */
    ROW(BF16, F32, F32, ROWS_UP_TO(8, 8, 16)),
    ROW(BF16, F32, F32, EXACTLY(32, 32, 16)),
};

static const jm_combination xmx_16_lanes[] = {
    ANY_8_BIT_INTEGERS(ROWS_UP_TO(8, 16, 32)),
    WIDE_OR_NARROW_SUMS(XE_SHAPES, F16),
    WIDE_OR_NARROW_SUMS(XE_SHAPES, BF16),
    TF32(ROWS_UP_TO(8, 16, 8)),
};

static const jm_combination mfma[] = {
    MFMA_SHAPES(F16, F32),
    MFMA_SHAPES(BF16, F32),
    MFMA_SHAPES(S8, S32),
    ROW(F64, F64, F64, EXACTLY(16, 16, 4)),
};

#define NO_BLOCKS {0}
#define XE_BLOCKS {.load = 1, .store = 1, .prefetch = 1, .base_alignment = 64, .pitch_alignment = 16, \
                   .width_alignment = 4, .min_width = 64, .max_pitch = UINT64_C(1) << 24}
#define TMA {.load = 1, .store = 1, .prefetch = 1, .base_alignment = 16, .pitch_alignment = 16, \
             .width_alignment = 1, .min_width = 1, .max_pitch = (UINT64_C(1) << 40) - 16}

#define FIRST(table, count) .combinations = (table), .combination_count = (count)
#define ALL(table) FIRST(table, sizeof(table) / sizeof *(table))
#define ARCH(title, its_engine, io, rows) \
    {.name = #title, .arch = #title, .engine = #its_engine, rows, .block_io = io} // NOLINT: a list in braces

const jm_device_info catalogue[] = {
    ARCH(intel_cpu_spr,     amx,         NO_BLOCKS, FIRST(amx, SPR_ROWS)),
    ARCH(intel_cpu_gnr,     amx,         NO_BLOCKS, FIRST(amx, GNR_ROWS)),
    ARCH(intel_cpu_dmr,     amx,         NO_BLOCKS, ALL(amx)),
    ARCH(intel_gpu_dg2_g10, xmx,         NO_BLOCKS, ALL(xmx_8_lanes)),
    ARCH(intel_gpu_dg2_g11, xmx,         NO_BLOCKS, ALL(xmx_8_lanes)),
    ARCH(intel_gpu_dg2_g12, xmx,         NO_BLOCKS, ALL(xmx_8_lanes)),
    ARCH(intel_gpu_arl_h,   xmx,         NO_BLOCKS, ALL(xmx_8_lanes)),
    ARCH(intel_gpu_pvc,     xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_bmg_g21, xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_bmg_g31, xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_lnl_m,   xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_ptl_h,   xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_ptl_u,   xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_wcl,     xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_nvl_s,   xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_nvl_u,   xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_nvl_p,   xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(intel_gpu_cri,     xmx,         XE_BLOCKS, ALL(xmx_16_lanes)),
    ARCH(nvidia_gpu_sm_70,  tensor_core, NO_BLOCKS, FIRST(wmma, SM_70_ROWS)),
    ARCH(nvidia_gpu_sm_72,  tensor_core, NO_BLOCKS, FIRST(wmma, SM_72_ROWS)),
    ARCH(nvidia_gpu_sm_75,  tensor_core, NO_BLOCKS, FIRST(wmma, SM_72_ROWS)),
    ARCH(nvidia_gpu_sm_80,  tensor_core, NO_BLOCKS, ALL(wmma)),
    ARCH(nvidia_gpu_sm_86,  tensor_core, NO_BLOCKS, ALL(wmma)),
    ARCH(nvidia_gpu_sm_89,  tensor_core, NO_BLOCKS, ALL(wmma)),
    ARCH(nvidia_gpu_sm_90,  tensor_core, TMA,       ALL(wmma)),
    ARCH(amd_gpu_gfx90a,    matrix_core, NO_BLOCKS, ALL(mfma)),
};
/* clang-format on */

const size_t catalogue_count = sizeof catalogue / sizeof *catalogue;
