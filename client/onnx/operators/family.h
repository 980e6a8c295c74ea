/* What the families of operators share. */
#pragma once

#include "client/onnx/translate/builder.h"

/* Each ends with a row that has no name. */
extern const struct operation elementwise_operations[], view_operations[], shape_operations[],
    lookup_operations[], product_operations[], reduction_operations[], norm_operations[];

/* jm's narrow integers saturate where ONNX's wrap, so arithmetic takes only WIDE_INTEGERS. */
enum {
    REALS = 1 << JM_F64 | 1 << JM_F32 | 1 << JM_F16 | 1 << JM_BF16,
    WIDE_INTEGERS = 1 << JM_S32 | 1 << JM_S64,
    INTEGERS = WIDE_INTEGERS | 1 << JM_S8 | 1 << JM_U8 | 1 << JM_S16 | 1 << JM_U16 | 1 << JM_U32,
    TRUTHS = 1 << JM_BOOL,
    ANY_TYPE = REALS | INTEGERS | TRUTHS
};

#define SOFTMAX_PROGRAM "e = exp(#0 - row_max(#0)); y = e / row_sum(e)"

/* Counts a negative axis from the end. */
jm_status take_axis(struct builder *builder, int64_t given, int rank, int *axis);
jm_status axis_attribute(struct builder *builder, int64_t otherwise, int rank, int *axis);

/* A list of different axes, as bits. */
jm_status take_axes(struct builder *builder, struct value list, int rank, unsigned *axes);

/* A list of sizes, of which none is below `least`. */
jm_status take_shape(struct builder *builder, struct value list, int64_t least, struct value *shape);

/* What older opsets give as an attribute, and newer ones as an input. */
struct value input_or_attribute(const struct builder *builder, struct value input, const char *name);

/* A program over inputs that broadcast, which `fold` may work out on the host. `y` comes with its type. */
jm_status apply_to_each(struct builder *builder, const char *program, folder *fold, const struct value *in,
                        int count, struct value *y);

/* Moves the axes to the end, and joins them as one. from_rows undoes that for a result of the same shape. */
struct value as_rows(struct builder *builder, struct value value, unsigned axes);
struct value from_rows(struct value rows, struct value original, unsigned axes);

static inline unsigned axes_from(int first, int rank) {
    return (1U << rank) - (1U << first);
}

/* The shape of `rows`, with one column. */
static inline struct value column_like(struct value rows, jm_type type) {
    rows.sizes[rows.rank - 1] = 1;
    return dense_like(rows, type);
}
