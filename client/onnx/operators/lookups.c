/* Operators that pick elements by their indices. */
#include <inttypes.h>

#include "client/onnx/operators/family.h"

static const char take[] = "y = take(#0, #1)";

static jm_status known_index(struct builder *builder, struct value ids, int64_t element, int64_t size,
                             int64_t *index) {
    *index = integer_at(ids, element);
    if (*index < -size || *index >= size)
        return REFUSE("the index %" PRId64 " is out of range for an axis of size %" PRId64, *index, size);
    *index += *index < 0 ? size : 0;
    return JM_OK;
}

static struct value taken(struct builder *builder, struct value table, struct value ids, struct value like) {
    if (!count_of(table) && count_of(like))
        REFUSE("an index is out of range for an axis of size 0");
    return computed(builder, take, dense_like(like, table.type), VALUES(table, ids));
}

static struct value gather_known(struct builder *builder, struct value table, int axis, struct value ids) {
    struct value like = table;
    like.sizes[axis] = count_of(ids);
    struct value picked = new_known(builder, like);
    for (int64_t i = 0, index; !builder->status && i < like.sizes[axis]; i++)
        if (!known_index(builder, ids, i, table.sizes[axis], &index))
            copy_known(sliced(picked, axis, i, 1, 1), sliced(table, axis, index, 1, 1));
    return picked;
}

/* Known indices that count up make a slice. Not so of a weight, since calls merge only if each row is looked
 * up. */
static bool is_slice(struct value table, int axis, struct value ids, int64_t *start) {
    int64_t count = count_of(ids), size = table.sizes[axis];
    if (ids.origin != KNOWN || !count || count > size || (table.origin == WEIGHT && ids.rank))
        return false;
    *start = integer_at(ids, 0);
    *start += *start < 0 && count == 1 ? size : 0;
    for (int64_t i = 1; i < count; i++)
        if (number_at(ids, i) != (long double)*start + i)
            return false;
    return *start >= 0 && *start <= size - count;
}

/* An embedding keeps the axes of its ids, so that the steps which follow have the same shape. */
static struct value gather_rows(struct builder *builder, struct value table, int axis, struct value ids) {
    struct value rows = table;
    rows.sizes[axis + 1] = count_between(table, axis + 1, table.rank);
    rows.rank = axis + 2;
    if (axis)
        ids = reshaped(builder, ids, dense_vector(ids.type, count_of(ids)));
    ids = with_rank(with_axis(ids, ids.rank), 2);
    struct value like = axis ? rows : ids;
    like.sizes[like.rank - 2] = ids.sizes[ids.rank - 2];
    like.sizes[like.rank - 1] = rows.sizes[axis + 1];
    return taken(builder, reshaped(builder, table, rows), ids, like);
}

static jm_status gather(struct builder *builder, const struct value *in, struct value *out) {
    struct value table = in[0], ids = in[1];
    int axis;
    if (axis_attribute(builder, 0, table.rank, &axis))
        return builder->status;
    if (table.rank + ids.rank - 1 > MAX_RANK)
        return REFUSE("the result has more than %d axes", MAX_RANK);
    struct value shape = without_axis(table, axis);
    for (int i = 0; i < ids.rank; i++) {
        shape = with_axis(shape, axis + i);
        shape.sizes[axis + i] = ids.sizes[i];
    }
    int64_t start;
    if (is_slice(table, axis, ids, &start))
        *out = sliced(table, axis, start, count_of(ids), 1);
    else if (ids.origin == KNOWN && table.origin == KNOWN && should_fold(builder, count_of(shape)))
        *out = gather_known(builder, table, axis, ids);
    else
        *out = gather_rows(builder, table, axis, ids);
    if (!builder->status)
        view_as(out, shape);
    return builder->status;
}

/* Both have the axis last. */
static struct value gather_known_elements(struct builder *builder, struct value table, struct value ids) {
    struct value picked = new_known(builder, dense_like(ids, table.type));
    int64_t size = table.sizes[table.rank - 1], width = ids.sizes[ids.rank - 1];
    for (int64_t i = 0, index; !builder->status && i < count_of(ids); i++)
        if (!known_index(builder, ids, i, size, &index))
            set_number(picked, i, number_at(table, i / width * size + index));
    return picked;
}

static jm_status gather_elements(struct builder *builder, const struct value *in, struct value *out) {
    struct value table = in[0], ids = in[1];
    int axis, rank = table.rank;
    if (axis_attribute(builder, 0, rank, &axis))
        return builder->status;
    for (int other = 0; other < rank; other++) {
        if (ids.rank != rank || (other != axis && ids.sizes[other] > table.sizes[other]))
            return REFUSE("indices of %s do not fit %s", SHAPE_OF(ids), SHAPE_OF(in[0]));
        if (other != axis)
            table.sizes[other] = ids.sizes[other];
    }
    table = with_axis_moved(table, axis, rank - 1);
    ids = with_axis_moved(ids, axis, rank - 1);
    if (table.origin == KNOWN && ids.origin == KNOWN && should_fold(builder, count_of(ids)))
        *out = gather_known_elements(builder, table, ids);
    else
        *out = without_axis(
            taken(builder, with_axis(table, rank), with_axis(ids, rank), with_axis(ids, rank)), rank);
    *out = with_axis_moved(*out, rank - 1, axis);
    return builder->status;
}

/* Takes one more coordinate into a flat index. One that is out of range makes that -1. */
static long double join_index(long double flat, long double coordinate, long double size, jm_type type) {
    (void)type;
    return flat < 0 || coordinate < -size || coordinate >= size
               ? -1
               : flat * size + coordinate + (coordinate < 0) * size;
}

static long double spoil_index(long double flat, long double count, long double unused, jm_type type) {
    (void)unused, (void)type;
    return flat < 0 ? count : flat;
}

static jm_status gather_nd(struct builder *builder, const struct value *in, struct value *out) {
    static const char join[] = "y = $0 < 0 || $1 < -$2 || $1 >= $2 ? -1 : $0 * $2 + ($1 < 0 ? $1 + $2 : $1)";
    struct value table = in[0], ids = in[1];
    int last = ids.rank - 1;
    if (last < 0 || ids.sizes[last] < 1 || ids.sizes[last] > table.rank)
        return REFUSE("indices of %s do not fit %s", SHAPE_OF(ids), SHAPE_OF(table));
    int depth = (int)ids.sizes[last];
    struct value shape = table, flat = new_number(builder, JM_S64, 0, true);
    for (int axis = 0; axis < depth; axis++) {
        struct value coordinate = without_axis(sliced(ids, last, axis, 1, 1), last);
        struct value size = new_number(builder, JM_S64, table.sizes[axis], false);
        apply_to_each(builder, join, join_index, VALUES(flat, coordinate, size), 3, &flat);
        shape = axis ? without_axis(shape, 0) : shape;
    }
    shape.sizes[0] = count_between(table, 0, depth);
    struct value count = new_number(builder, JM_S64, shape.sizes[0], false);
    if (apply_to_each(builder, "y = $0 < 0 ? $1 : $0", spoil_index, VALUES(flat, count), 2, &flat))
        return builder->status;
    return gather(builder, VALUES(reshaped(builder, table, shape), flat), out);
}

static const char *gather_nd_objection(const struct node *node) {
    return attribute_integer(node, "batch_dims", 0) ? "batch_dims is not 0" : NULL;
}

const struct operation lookup_operations[] = {
    {"Gather", gather, ANY_TYPE, "axis", .folding = FOLDS_VALUES},
    {"GatherElements", gather_elements, ANY_TYPE, .attributes = "axis"},
    {"GatherND", gather_nd, ANY_TYPE, "batch_dims", .objection = gather_nd_objection},
    {0}};
