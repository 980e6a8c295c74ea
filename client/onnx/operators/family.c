#include "client/onnx/operators/family.h"

#include <inttypes.h>

#include "proto/arithmetic.h"

jm_status take_axis(struct builder *builder, int64_t given, int rank, int *axis) {
    if (given < -rank || given >= rank)
        return REFUSE("there is no axis %" PRId64 " among %d", given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return JM_OK;
}

jm_status axis_attribute(struct builder *builder, int64_t otherwise, int rank, int *axis) {
    return take_axis(builder, attribute_integer(builder->node, "axis", otherwise), rank, axis);
}

jm_status take_axes(struct builder *builder, struct value list, int rank, unsigned *axes) {
    *axes = 0;
    for (int64_t i = 0; list.origin && i < count_of(list); i++) {
        int axis;
        if (take_axis(builder, integer_at(list, i), rank, &axis))
            return builder->status;
        if (*axes >> axis & 1)
            return REFUSE("the axis %d is named twice", axis);
        *axes |= 1U << axis;
    }
    return JM_OK;
}

jm_status take_shape(struct builder *builder, struct value list, int64_t least, struct value *shape) {
    if (count_of(list) > MAX_RANK)
        return REFUSE("a shape has %" PRId64 " axes, and the limit is %d", count_of(list), MAX_RANK);
    *shape = (struct value){.rank = (int)count_of(list)};
    for (int axis = 0; axis < shape->rank; axis++)
        if ((shape->sizes[axis] = integer_at(list, axis)) < least || shape->sizes[axis] > MAX_ELEMENTS)
            return REFUSE("an axis cannot have the size %" PRId64, shape->sizes[axis]);
    return JM_OK;
}

struct value input_or_attribute(const struct builder *builder, struct value input, const char *name) {
    return input.origin ? input : attribute_value(builder->node, name);
}

static struct value folded(struct builder *builder, folder *fold, const struct value *in, int count,
                           struct value like) {
    struct value y = new_known(builder, like), wide[3];
    for (int i = 0; i < count; i++) {
        wide[i] = without_repeats(in[i]);
        broadcast_to(&wide[i], y);
    }
    for (int64_t element = 0, end = y.origin ? count_of(y) : 0; element < end; element++) {
        long double x[3] = {0};
        for (int i = 0; i < count; i++)
            x[i] = number_at(wide[i], element);
        set_number(y, element, fold(x[0], x[1], x[2], y.type));
    }
    /* Exporters make masks of which a part is all true, and that need not widen the rest. */
    if (y.origin && y.type == JM_BOOL && count_of(y) && !memchr(y.bytes, !*y.bytes, count_of(y)))
        memset(y.strides, 0, sizeof y.strides);
    return y;
}

/* The result is laid out as the first input that is as large, so a step on a transposed view moves nothing.
 */
static struct value computed_in_order(struct builder *builder, const char *program, const struct value *in,
                                      int count, struct value like) {
    struct value turned[MIN_SLOTS], leader = dense_like(like, like.type);
    for (int i = count - 1; i >= 0; i--) {
        turned[i] = with_rank(without_repeats(in[i]), like.rank);
        leader = count_of(turned[i]) == count_of(like) ? turned[i] : leader;
    }
    int order[JM_MAX_RANK];
    find_memory_order(leader, order);
    for (int i = 0; i < count; i++)
        turned[i] = permuted(turned[i], order);
    return unpermuted(computed(builder, program, permuted(like, order), turned), order);
}

/* What all inputs repeat along an axis is worked out once, so that an expanded mask stays one row. */
jm_status apply_to_each(struct builder *builder, const char *program, folder *fold, const struct value *in,
                        int count, struct value *y) {
    struct value shape = {.type = y->type}, stored = shape;
    bool is_known = fold;
    int64_t largest = 0;
    for (int i = 0; i < count; i++) {
        if (!widen_shape(&shape, in[i]))
            return REFUSE("the shapes %s and %s do not broadcast", SHAPE_OF(shape), SHAPE_OF(in[i]));
        widen_shape(&stored, without_repeats(in[i]));
        largest = MAX(largest, count_of(without_repeats(in[i])));
        is_known &= in[i].origin == KNOWN;
    }
    /* A table of rows against columns is the device's, whose planner may see a causal mask in it. */
    bool is_table = count_of(stored) > largest && !builder->node->must_fold;
    if (is_known && !is_table && should_fold(builder, count_of(stored)))
        *y = folded(builder, fold, in, count, stored);
    else
        *y = computed_in_order(builder, program, in, count, stored);
    broadcast_to(y, shape);
    return builder->status;
}

/* Returns how many axes are kept in front. */
static int order_for_rows(int rank, unsigned axes, int order[JM_MAX_RANK]) {
    int kept = rank - __builtin_popcount(axes);
    for (int axis = 0, front = 0, back = kept; axis < rank; axis++)
        order[axes >> axis & 1 ? back++ : front++] = axis;
    return kept;
}

struct value as_rows(struct builder *builder, struct value value, unsigned axes) {
    int order[JM_MAX_RANK], kept = order_for_rows(value.rank, axes, order);
    struct value turned = permuted(value, order), shape = turned;
    shape.sizes[kept] = count_between(turned, kept, turned.rank);
    shape.rank = kept + 1;
    return reshaped(builder, turned, shape);
}

struct value from_rows(struct value rows, struct value original, unsigned axes) {
    int order[JM_MAX_RANK];
    order_for_rows(original.rank, axes, order);
    view_as(&rows, permuted(original, order));
    return unpermuted(rows, order);
}
