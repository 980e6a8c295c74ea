/* Operators that only rearrange elements. Most add no step. */
#include <inttypes.h>

#include "client/onnx/operators/family.h"
#include "proto/arithmetic.h"

static jm_status identity(struct builder *builder, const struct value *in, struct value *out) {
    *out = *in;
    return builder->status;
}

static jm_status reshape(struct builder *builder, const struct value *in, struct value *out) {
    struct value shape;
    if (take_shape(builder, in[1], -1, &shape))
        return builder->status;
    struct value asked = shape;
    int open_axis = -1, open_count = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!shape.sizes[axis] && axis < in->rank && !attribute_integer(builder->node, "allowzero", 0))
            shape.sizes[axis] = in->sizes[axis];
        if (shape.sizes[axis] < 0) {
            shape.sizes[open_axis = axis] = 1;
            open_count++;
        }
    }
    bool is_ambiguous = open_count > 1 || (open_count && !count_of(shape));
    if (open_count && !is_ambiguous)
        shape.sizes[open_axis] = count_of(*in) / count_of(shape);
    if (is_ambiguous || count_of(shape) != count_of(*in))
        return REFUSE("%s cannot become %s", SHAPE_OF(*in), SHAPE_OF(asked));
    *out = reshaped(builder, *in, shape);
    return builder->status;
}

static jm_status flatten(struct builder *builder, const struct value *in, struct value *out) {
    int axis = in->rank;
    if (attribute_integer(builder->node, "axis", 1) != in->rank &&
        axis_attribute(builder, 1, in->rank, &axis))
        return builder->status;
    struct value shape = {.rank = 2,
                          .sizes = {count_between(*in, 0, axis), count_between(*in, axis, in->rank)}};
    *out = reshaped(builder, *in, shape);
    return builder->status;
}

static jm_status squeeze(struct builder *builder, const struct value *in, struct value *out) {
    unsigned axes;
    if (take_axes(builder, input_or_attribute(builder, in[1], "axes"), in->rank, &axes))
        return builder->status;
    *out = *in;
    for (int axis = in->rank - 1; axis >= 0; axis--) {
        if (axes >> axis & 1 && in->sizes[axis] != 1)
            return REFUSE("the axis %d of %s cannot be removed", axis, SHAPE_OF(*in));
        if (axes ? axes >> axis & 1 : in->sizes[axis] == 1)
            *out = without_axis(*out, axis);
    }
    return JM_OK;
}

static jm_status unsqueeze(struct builder *builder, const struct value *in, struct value *out) {
    struct value list = input_or_attribute(builder, in[1], "axes");
    if (in->rank + count_of(list) > MAX_RANK)
        return REFUSE("the result has more than %d axes", MAX_RANK);
    unsigned axes;
    *out = *in;
    take_axes(builder, list, in->rank + (int)count_of(list), &axes);
    for (int axis = 0; !builder->status && axes >> axis; axis++)
        if (axes >> axis & 1)
            *out = with_axis(*out, axis);
    return builder->status;
}

static jm_status transpose(struct builder *builder, const struct value *in, struct value *out) {
    struct value list = attribute_value(builder->node, "perm");
    unsigned axes;
    if (take_axes(builder, list, in->rank, &axes))
        return builder->status;
    if (list.origin && count_of(list) != in->rank)
        return REFUSE("perm does not name each axis of %s", SHAPE_OF(*in));
    int order[JM_MAX_RANK];
    for (int axis = 0; axis < in->rank; axis++)
        take_axis(builder, list.origin ? integer_at(list, axis) : -1 - axis, in->rank, &order[axis]);
    *out = permuted(*in, order);
    return JM_OK;
}

static int64_t clamp_index(int64_t index, int64_t size, int64_t low, int64_t high) {
    index += index < 0 ? size : 0;
    return MIN(MAX(index, low), high);
}

static jm_status slice(struct builder *builder, const struct value *in, struct value *out) {
    struct value starts = input_or_attribute(builder, in[1], "starts"), steps = in[4],
                 ends = input_or_attribute(builder, in[2], "ends"),
                 axes = input_or_attribute(builder, in[3], "axes");
    int64_t count = count_of(starts);
    if (count_of(ends) != count || (axes.origin && count_of(axes) != count) ||
        (steps.origin && count_of(steps) != count))
        return REFUSE("its lists differ in length");
    unsigned each_once;
    take_axes(builder, axes, in->rank, &each_once);
    *out = *in;
    for (int i = 0, axis; i < count; i++) {
        if (builder->status || take_axis(builder, axes.origin ? integer_at(axes, i) : i, in->rank, &axis))
            return builder->status;
        int64_t size = in->sizes[axis], step = steps.origin ? MAX(integer_at(steps, i), -INT64_MAX) : 1;
        if (!step)
            return REFUSE("a step is 0");
        int64_t high = step > 0 ? size : size - 1, start = clamp_index(integer_at(starts, i), size, 0, high);
        int64_t end = integer_at(ends, i);
        if (step < 0 && (end == INT32_MAX || end == INT64_MAX)) /* to ONNX Runtime, the far end either way */
            end = INT64_MIN;
        end = clamp_index(end, size, step > 0 ? 0 : -1, high);
        int64_t span = step > 0 ? end - start : start - end;
        *out = sliced(*out, axis, start, divide_up(MAX(span, 0), llabs(step)), step);
    }
    return builder->status;
}

static jm_status split(struct builder *builder, const struct value *in, struct value *out) {
    struct value sizes = input_or_attribute(builder, in[1], "split");
    int64_t count = (int64_t)builder->node->output_count, start = 0;
    int axis;
    if (axis_attribute(builder, 0, in->rank, &axis))
        return builder->status;
    if (sizes.origin ? count_of(sizes) != count
                     : attribute_integer(builder->node, "num_outputs", count) != count)
        return REFUSE("it does not give a size for each of its outputs");
    int64_t whole = in->sizes[axis];
    for (int64_t i = 0; i < count; i++) {
        int64_t size = sizes.origin ? integer_at(sizes, i) : MIN(divide_up(whole, count), whole - start);
        if (size < 0 || size > whole - start || (i == count - 1 && start + size != whole))
            return REFUSE("the parts do not add up to %" PRId64, whole);
        out[i] = sliced(*in, axis, start, size, 1);
        start += size;
    }
    return JM_OK;
}

static jm_status expand(struct builder *builder, const struct value *in, struct value *out) {
    struct value shape;
    if (take_shape(builder, in[1], 0, &shape))
        return builder->status;
    *out = *in;
    if (!widen_shape(&shape, *in) || !broadcast_to(out, shape))
        return REFUSE("the shapes %s and %s do not broadcast", SHAPE_OF(*in), SHAPE_OF(shape));
    return JM_OK;
}

static jm_status tile(struct builder *builder, const struct value *in, struct value *out) {
    struct value repeats;
    if (take_shape(builder, in[1], 0, &repeats))
        return builder->status;
    if (repeats.rank != in->rank)
        return REFUSE("it needs one count for each axis of %s", SHAPE_OF(*in));
    *out = *in;
    for (int axis = 0; axis < in->rank; axis++) {
        struct value copies = with_axis(*out, axis), shape = *out;
        copies.sizes[axis] = repeats.sizes[axis];
        copies.strides[axis] = 0;
        shape.sizes[axis] = count_between(copies, axis, axis + 2);
        if (count_of(shape) > MAX_ELEMENTS)
            return REFUSE("the result is too large");
        *out = reshaped(builder, copies, shape);
    }
    return builder->status;
}

static jm_status concat(struct builder *builder, const struct value *in, struct value *out) {
    int axis;
    if (axis_attribute(builder, 0, in->rank, &axis))
        return builder->status;
    const struct value *end = in + builder->node->input_count, *filled = in;
    struct value shape = *in;
    bool is_known = true;
    shape.sizes[axis] = 0;
    for (const struct value *part = in; part < end; part++) {
        for (int other = 0; other < in->rank; other++)
            if (part->rank != in->rank || (other != axis && part->sizes[other] != in->sizes[other]))
                return REFUSE("%s and %s cannot be joined along the axis %d", SHAPE_OF(*in), SHAPE_OF(*part),
                              axis);
        shape.sizes[axis] = MIN(shape.sizes[axis] + part->sizes[axis], MAX_ELEMENTS + 1);
        is_known &= part->origin == KNOWN;
        filled = part->sizes[axis] ? part : filled;
    }
    if (filled->sizes[axis] == shape.sizes[axis])
        return identity(builder, filled, out);
    *out = is_known && should_fold(builder, count_of(shape)) ? new_known(builder, shape)
                                                             : new_temporary(builder, shape);
    for (int64_t start = 0; !builder->status && in < end; start += in++->sizes[axis]) {
        struct value place = sliced(*out, axis, start, in->sizes[axis], 1);
        if (out->origin == KNOWN)
            copy_known(place, *in);
        else
            add_step(builder, "y = $0", place, in);
    }
    return builder->status;
}

#define VIEW(name, translator, attributes, known) \
    { name, translator, ANY_TYPE, attributes, .known_inputs = (known), .folding = FOLDS_VALUES }

const struct operation view_operations[] = {VIEW("Identity", identity, NULL, 0),
                                            VIEW("Reshape", reshape, "allowzero", 0x2),
                                            VIEW("Flatten", flatten, "axis", 0),
                                            VIEW("Squeeze", squeeze, "axes", 0x2),
                                            VIEW("Unsqueeze", unsqueeze, "axes", 0x2),
                                            VIEW("Transpose", transpose, "perm", 0),
                                            VIEW("Slice", slice, "starts ends axes", 0x1e),
                                            VIEW("Split", split, "axis split num_outputs", 0x2),
                                            VIEW("Expand", expand, NULL, 0x2),
                                            VIEW("Tile", tile, NULL, 0x2),
                                            VIEW("Concat", concat, "axis", 0),
                                            {0}};
