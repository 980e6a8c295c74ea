/* Operators that make a tensor from shapes and coordinates. */
#include <math.h>

#include "client/onnx/operators/family.h"
#include "proto/arithmetic.h"

static int shape_bound(const struct node *node, const char *name, int otherwise, int rank) {
    int64_t bound = attribute_integer(node, name, otherwise);
    return (int)(bound < 0 ? MAX(bound + rank, 0) : MIN(bound, rank));
}

static jm_status shape(struct builder *builder, const struct value *in, struct value *out) {
    int start = shape_bound(builder->node, "start", 0, in->rank);
    int end = shape_bound(builder->node, "end", in->rank, in->rank);
    *out = new_known(builder, dense_vector(JM_S64, MAX(end - start, 0)));
    for (int axis = start; out->origin && axis < end; axis++)
        set_number(*out, axis - start, in->sizes[axis]);
    return builder->status;
}

static jm_status size(struct builder *builder, const struct value *in, struct value *out) {
    *out = new_number(builder, JM_S64, count_of(*in), false);
    return builder->status;
}

static jm_status constant_of_shape(struct builder *builder, const struct value *in, struct value *out) {
    struct value wanted, given = attribute_value(builder->node, "value");
    if (take_shape(builder, *in, 0, &wanted))
        return builder->status;
    *out = new_number(builder, out->type, is_uniform(given) ? number_at(given, 0) : 0, true);
    broadcast_to(out, wanted);
    return builder->status;
}

static jm_status range(struct builder *builder, const struct value *in, struct value *out) {
    if (count_of(in[0]) != 1 || count_of(in[1]) != 1 || count_of(in[2]) != 1)
        return REFUSE("its inputs must be single numbers");
    long double start = number_at(in[0], 0), span = number_at(in[1], 0) - start, step = number_at(in[2], 0);
    double count = ceil((double)span / (double)step);
    if (!step || !(count <= MAX_ELEMENTS))
        return REFUSE("a span of %Lg has too many steps of %Lg", span, step);
    struct value like = dense_vector(out->type, count > 0 ? (int64_t)count : 0);
    if (!should_fold(builder, count_of(like))) {
        *out = computed(builder, "y = $0 + col * $2", like, in);
        return builder->status;
    }
    *out = new_known(builder, like);
    for (int64_t i = 0; out->origin && i < like.sizes[0]; i++)
        set_number(*out, i, start + i * step);
    return builder->status;
}

static jm_status triangle(struct builder *builder, const struct value *in, struct value *out) {
    if (in->rank < 2 || count_of(in[1]) != 1)
        return REFUSE("it needs matrices and one number, not %s and %s", SHAPE_OF(in[0]), SHAPE_OF(in[1]));
    struct value diagonal = in[1].origin ? in[1] : new_number(builder, JM_S64, 0, true);
    bool is_upper = attribute_integer(builder->node, "upper", 1);
    *out = computed(builder, is_upper ? "y = col - row >= $1 ? @0 : 0" : "y = col - row <= $1 ? @0 : 0", *in,
                    VALUES(*in, diagonal));
    return builder->status;
}

const struct operation shape_operations[] = {
    {"Shape", shape, ANY_TYPE, "start end", .folding = FOLDS_SHAPES},
    {"Size", size, ANY_TYPE, .folding = FOLDS_SHAPES},
    {"ConstantOfShape", constant_of_shape, INTEGERS, "value", .known_inputs = 0x1, .folding = FOLDS_VALUES},
    {"Range", range, INTEGERS | 1 << JM_F32 | 1 << JM_F64, "stash_type", .known_inputs = 0x7,
     .folding = FOLDS_VALUES},
    {"Trilu", triangle, ANY_TYPE, .attributes = "upper"},
    {0}};
