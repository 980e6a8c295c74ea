/* Operators that combine the elements along some axes. */
#include <math.h>

#include "client/onnx/operators/family.h"

/* The result has size 1 along the axes, or lacks them. */
static struct value reduced_shape(const struct node *node, struct value value, unsigned axes) {
    for (int axis = value.rank - 1; axis >= 0; axis--) {
        if (axes >> axis & 1 && attribute_integer(node, "keepdims", 1))
            value.sizes[axis] = 1;
        else if (axes >> axis & 1)
            value = without_axis(value, axis);
    }
    return value;
}

static jm_status reduced_axes(struct builder *builder, const struct value *in, unsigned *axes) {
    take_axes(builder, input_or_attribute(builder, in[1], "axes"), in->rank, axes);
    if (!*axes && !attribute_integer(builder->node, "noop_with_empty_axes", 0))
        *axes = axes_from(0, in->rank);
    return builder->status;
}

/* A row with no elements counts as one that holds `neutral`. */
static jm_status reduce(struct builder *builder, const struct value *in, long double neutral,
                        struct value *out) {
    unsigned axes;
    if (reduced_axes(builder, in, &axes))
        return builder->status;
    struct value rows = as_rows(builder, *in, axes), like = column_like(rows, out->type);
    if (!count_of(rows)) {
        long double most =
            in->type == JM_BOOL ? 1 : ldexpl(1, 8 * type_size(in->type) - !type_is_unsigned(in->type)) - 1;
        long double least = in->type == JM_BOOL || type_is_unsigned(in->type) ? 0 : -most - 1;
        rows = new_number(builder, in->type,
                          type_is_real(in->type) ? neutral : fminl(fmaxl(neutral, least), most), true);
        broadcast_to(&rows, like);
    }
    *out = computed(builder, builder->node->operation->program, like, &rows);
    view_as(out, reduced_shape(builder->node, *in, axes));
    return builder->status;
}

static jm_status from_zero(struct builder *builder, const struct value *in, struct value *out) {
    return reduce(builder, in, 0, out);
}

static jm_status from_least(struct builder *builder, const struct value *in, struct value *out) {
    return reduce(builder, in, -INFINITY, out);
}

static jm_status from_most(struct builder *builder, const struct value *in, struct value *out) {
    return reduce(builder, in, INFINITY, out);
}

/* Only on the host, where exporters use it to count elements. */
static jm_status reduce_product(struct builder *builder, const struct value *in, struct value *out) {
    unsigned axes;
    if (reduced_axes(builder, in, &axes))
        return builder->status;
    struct value rows = reshaped(builder, *in, dense_vector(in->type, count_of(*in)));
    uint64_t product = 1;
    for (int64_t i = 0; i < count_of(rows); i++)
        product *= integer_at(rows, i);
    *out = axes ? new_number(builder, out->type, (int64_t)product, false) : *in;
    view_as(out, reduced_shape(builder->node, *in, axes));
    return builder->status;
}

static const char *product_objection(const struct node *node) {
    return node->inputs[0]->rank == 1 ? NULL : "its input is not a list of sizes";
}

static jm_status find_index(struct builder *builder, const struct value *in, struct value *out) {
    int axis;
    if (axis_attribute(builder, 0, in->rank, &axis))
        return builder->status;
    int64_t size = in->sizes[axis];
    if (!size)
        return REFUSE("the axis %d of %s is empty", axis, SHAPE_OF(*in));
    bool wants_last = attribute_integer(builder->node, "select_last_index", 0);
    struct value rows =
        as_rows(builder, wants_last ? sliced(*in, axis, size - 1, size, -1) : *in, 1U << axis);
    *out = computed(builder, builder->node->operation->program, column_like(rows, JM_S64), &rows);
    if (wants_last)
        *out = computed(builder, "y = $1 - $0", *out,
                        VALUES(*out, new_number(builder, JM_S64, size - 1, false)));
    view_as(out, reduced_shape(builder->node, *in, 1U << axis));
    return builder->status;
}

/* Each pass adds the sums that lie twice as far back as the last pass's. */
static struct value running_sums(struct builder *builder, struct value x, int axis) {
    for (int64_t back = 1, size = x.sizes[axis]; back < size; back *= 2) {
        struct value y = new_temporary(builder, x);
        add_step(builder, "y = $0", sliced(y, axis, 0, back, 1), VALUES(sliced(x, axis, 0, back, 1)));
        add_step(builder, "y = $0 + $1", sliced(y, axis, back, size - back, 1),
                 VALUES(sliced(x, axis, back, size - back, 1), sliced(x, axis, 0, size - back, 1)));
        x = y;
    }
    return x;
}

static jm_status cumulative_sum(struct builder *builder, const struct value *in, struct value *out) {
    int axis;
    if (count_of(in[1]) != 1)
        return REFUSE("it needs one axis");
    if (take_axis(builder, integer_at(in[1], 0), in->rank, &axis))
        return builder->status;
    int64_t size = in->sizes[axis];
    bool is_reversed = attribute_integer(builder->node, "reverse", 0);
    struct value x = is_reversed ? sliced(*in, axis, size - 1, size, -1) : *in;
    if (size && attribute_integer(builder->node, "exclusive", 0)) {
        struct value later = new_temporary(builder, x);
        add_step(builder, "y = 0", sliced(later, axis, 0, 1, 1), NULL);
        add_step(builder, "y = $0", sliced(later, axis, 1, size - 1, 1),
                 VALUES(sliced(x, axis, 0, size - 1, 1)));
        x = later;
    }
    x = running_sums(builder, x, axis);
    *out = is_reversed ? sliced(x, axis, size - 1, size, -1) : x;
    return builder->status;
}

#define REDUCTION(name, translator, types, program) \
    { name, translator, types, "axes keepdims noop_with_empty_axes", program, .known_inputs = 0x2 }

const struct operation reduction_operations[] = {
    REDUCTION("ReduceSum", from_zero, REALS | WIDE_INTEGERS, "y = row_sum(#0)"),
    REDUCTION("ReduceMean", from_zero, REALS, "y = row_mean(#0)"),
    REDUCTION("ReduceMax", from_least, ANY_TYPE, "y = row_max(#0)"),
    REDUCTION("ReduceMin", from_most, ANY_TYPE, "y = row_min(#0)"),
    REDUCTION("ReduceL1", from_zero, REALS, "y = row_sum(abs(#0))"),
    REDUCTION("ReduceL2", from_zero, REALS, "y = sqrt(row_sum(#0 * #0))"),
    REDUCTION("ReduceSumSquare", from_zero, REALS, "y = row_sum(#0 * #0)"),
    REDUCTION("ReduceLogSum", from_zero, REALS, "y = log(row_sum(#0))"),
    REDUCTION("ReduceLogSumExp", from_least, REALS, "y = row_logsumexp(#0)"),
    {"ReduceProd", reduce_product, WIDE_INTEGERS, "axes keepdims noop_with_empty_axes", .known_inputs = 0x3,
     .folding = FOLDS_VALUES, .objection = product_objection},
    {"ArgMax", find_index, REALS | INTEGERS, "axis keepdims select_last_index",
     .program = "y = row_argmax(#0)"},
    {"ArgMin", find_index, REALS | INTEGERS, "axis keepdims select_last_index",
     .program = "y = row_argmin(#0)"},
    {"CumSum", cumulative_sum, WIDE_INTEGERS | 1 << JM_F32 | 1 << JM_F64, "exclusive reverse",
     .known_inputs = 0x2},
    {0}};
