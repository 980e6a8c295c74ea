/* A validated job, as kernels see it. Every size is at least 1, every element is in bounds and aligned, and
 * a written operand overlaps nothing but an element-wise input that is the very same view. */
#ifndef JM_KERNELS_PROBLEM_H
#define JM_KERNELS_PROBLEM_H

#include "kernels/expr/ir.h"
#include "proto/types.h"

enum { MAX_BATCH_RANK = JM_MAX_RANK - 2, MAX_SLOTS = JM_MAX_OPERANDS + 2 };

/* A product's operands start with a and b. D, C and the scalars' places hold only under a shortcut. */
enum { SLOT_A, SLOT_B, SLOT_D, SLOT_C };
enum { SCALAR_ALPHA, SCALAR_BETA };

/* A program common enough to deserve built-in code. problem->program computes the same. */
enum shortcut {
    SHORTCUT_NONE,
    SHORTCUT_SCALE,     /* d = alpha*acc, computed in the sum's type; d may have any type */
    SHORTCUT_SCALE_ADD, /* d = alpha*acc + beta*c, likewise */
    SHORTCUT_COPY       /* no product; of two operands of one type, one is copied to the other */
};

/* Strides count elements, and may be negative. An input's are 0 where it is broadcast.
 * A dimension of size 1 has stride 0. */
struct operand {
    jm_type type;        /* never bool: the program works on its bytes, as u8 */
    uint8_t packed_rows; /* 1, or 2 or 4 for VNNI: see element_offset */
    uint8_t alignment;   /* of element 0 in every run: 64, 16, or else the element's size */
    bool on_device;      /* otherwise in a host buffer */
    int64_t row_stride, col_stride;
    int64_t batch_strides[MAX_BATCH_RANK];
};

/* What stays the same in every run of a plan. a is m x k, b is k x n, and every other operand is m x n.
 * Batch dimensions are merged where the strides allow. An apply job that uses no coordinates and no VNNI has
 * all its dimensions sorted and merged, so that columns are an output's smallest stride. */
struct problem {
    bool is_product;
    bool conjugate_a, conjugate_b; /* only ever set for complex types */
    jm_type sum_type;              /* type_of_sum(), or s64 for 8-bit integers: see sums_bytes_widely */
    enum shortcut shortcut;
    uint32_t tile_m, tile_n, tile_k; /* the engine's shape that the job named, or zeros */
    int64_t m, n, k;                 /* k is 0 without a product; m * n * batch_count is below 2^63 */
    int64_t batch_count;
    int batch_rank;
    int operand_count, scalar_count;
    int64_t batch_sizes[MAX_BATCH_RANK];
    const struct ir_program *program; /* lowered; its indices are those of `operands` and of the scalars */
    struct operand operands[MAX_SLOTS];
};

/* What may change from run to run. */
struct arguments {
    char *data[MAX_SLOTS]; /* each operand's element 0 */
    jm_number scalars[JM_MAX_SCALARS];
};

/* Whether 8-bit integers are summed in 64 bits, which matrix engines cannot do. */
static inline bool sums_bytes_widely(const struct problem *problem) {
    return problem->is_product && problem->sum_type == JM_S64 &&
           type_size(problem->operands[SLOT_A].type) == 1;
}

#define NARROW_SUMS "it sums in 32 bits, and K is long enough to overflow them"

/* In elements, from element 0 to the start of the matrix with this flattened batch index. */
static inline int64_t batch_offset(const struct problem *problem, const struct operand *operand,
                                   int64_t batch) {
    int64_t offset = 0;
    for (int i = problem->batch_rank - 1; i >= 0; i--) {
        offset += batch % problem->batch_sizes[i] * operand->batch_strides[i];
        batch /= problem->batch_sizes[i];
    }
    return offset;
}

/* In elements, within one matrix. */
static inline int64_t element_offset(const struct operand *operand, int64_t row, int64_t col) {
    int shift = operand->packed_rows >> 1;
    return (row >> shift) * operand->row_stride + col * operand->col_stride +
           (row & (operand->packed_rows - 1));
}

#endif
