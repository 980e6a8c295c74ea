#include "client/onnx/translate/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "kernels/reference/elements.h"
#include "proto/arithmetic.h"

int64_t count_between(struct value value, int first, int end) {
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        if (__builtin_mul_overflow(count, value.sizes[axis], &count) || count > MAX_ELEMENTS)
            count = MAX_ELEMENTS + 1;
    return count;
}

int64_t count_of(struct value value) {
    return count_between(value, 0, value.rank);
}

uint64_t bytes_of(struct value value) {
    return count_of(value) * type_size(value.type);
}

struct value dense_like(struct value shape, jm_type type) {
    struct value dense = {.type = type, .rank = shape.rank};
    uint64_t stride = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        dense.sizes[axis] = shape.sizes[axis];
        dense.strides[axis] = (int64_t)stride;
        stride *= MAX(shape.sizes[axis], 1);
    }
    return dense;
}

struct value dense_vector(jm_type type, int64_t size) {
    return (struct value){.type = type, .rank = 1, .sizes = {size}, .strides = {1}};
}

struct value permuted(struct value value, const int *order) {
    struct value view = value;
    for (int axis = 0; axis < value.rank; axis++) {
        view.sizes[axis] = value.sizes[order[axis]];
        view.strides[axis] = value.strides[order[axis]];
    }
    return view;
}

struct value unpermuted(struct value value, const int *order) {
    int back[JM_MAX_RANK] = {0};
    for (int axis = 0; axis < value.rank; axis++)
        back[order[axis]] = axis;
    return permuted(value, back);
}

struct value with_axis(struct value value, int axis) {
    for (int i = value.rank; i > axis; i--) {
        value.sizes[i] = value.sizes[i - 1];
        value.strides[i] = value.strides[i - 1];
    }
    value.strides[axis] = axis < value.rank ? value.sizes[axis] * value.strides[axis] : 1;
    value.sizes[axis] = 1;
    value.rank++;
    return value;
}

struct value without_axis(struct value value, int axis) {
    value.rank--;
    for (int i = axis; i < value.rank; i++) {
        value.sizes[i] = value.sizes[i + 1];
        value.strides[i] = value.strides[i + 1];
    }
    return value;
}

struct value with_axis_moved(struct value value, int from, int to) {
    struct value view = with_axis(without_axis(value, from), to);
    view.sizes[to] = value.sizes[from];
    view.strides[to] = value.strides[from];
    return view;
}

struct value with_rank(struct value value, int rank) {
    while (value.rank < rank)
        value = with_axis(value, 0);
    return value;
}

struct value sliced(struct value value, int axis, int64_t start, int64_t size, int64_t step) {
    value.offset += size ? start * value.strides[axis] : 0;
    value.sizes[axis] = size;
    value.strides[axis] *= size > 1 ? step : 1;
    return value;
}

struct value without_repeats(struct value value) {
    for (int axis = 0; axis < value.rank; axis++)
        if (!value.strides[axis] && value.sizes[axis])
            value.sizes[axis] = 1;
    return value;
}

/* An axis of size 1 stays where it is, since its stride means nothing. */
void find_memory_order(struct value value, int order[JM_MAX_RANK]) {
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        order[axis] = axis;
    for (int i = 0; count_of(without_repeats(value)) == count_of(value) && i < value.rank; i++) {
        for (int j = i + 1; value.sizes[i] > 1 && j < value.rank; j++) {
            int outer = order[i], inner = order[j];
            if (value.sizes[j] > 1 && value.strides[outer] < value.strides[inner]) {
                order[i] = inner;
                order[j] = outer;
            }
        }
    }
}

bool broadcast_to(struct value *value, struct value shape) {
    if (value->rank > shape.rank)
        return false;
    struct value view = with_rank(*value, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (view.sizes[axis] == shape.sizes[axis])
            continue;
        if (view.sizes[axis] != 1)
            return false;
        view.sizes[axis] = shape.sizes[axis];
        view.strides[axis] = 0;
    }
    *value = view;
    return true;
}

bool widen_shape(struct value *shape, struct value other) {
    struct value wide = with_rank(dense_like(*shape, shape->type), other.rank);
    other = with_rank(other, wide.rank);
    for (int axis = 0; axis < wide.rank; axis++) {
        if (wide.sizes[axis] == 1)
            wide.sizes[axis] = other.sizes[axis];
        else if (other.sizes[axis] != 1 && other.sizes[axis] != wide.sizes[axis])
            return false;
    }
    *shape = dense_like(wide, shape->type);
    return true;
}

/* From the inside out, each new axis takes a share of a run of evenly spaced elements. */
bool view_as(struct value *value, struct value shape) {
    struct value view = *value, dense = dense_like(shape, value->type);
    view.rank = shape.rank;
    memcpy(view.sizes, dense.sizes, sizeof view.sizes);
    memcpy(view.strides, dense.strides, sizeof view.strides);
    int64_t left = 1, stride = 1;
    for (int axis = count_of(shape) ? shape.rank - 1 : -1, old = value->rank - 1; axis >= 0; axis--) {
        for (; left % shape.sizes[axis] && old >= 0; old--) {
            if (left == 1)
                stride = value->strides[old];
            else if (value->sizes[old] > 1 && value->strides[old] != left * stride)
                return false;
            left *= value->sizes[old];
        }
        view.strides[axis] = stride;
        stride *= shape.sizes[axis];
        left /= shape.sizes[axis];
    }
    *value = view;
    return true;
}

bool is_uniform(struct value value) {
    return value.origin == KNOWN && count_of(without_repeats(value)) == 1;
}

const char *address_of(struct value value, int64_t element) {
    int64_t offset = value.offset;
    for (int axis = value.rank - 1; element && axis >= 0; axis--) {
        offset += element % value.sizes[axis] * value.strides[axis];
        element /= value.sizes[axis];
    }
    return value.bytes + offset * type_size(value.type);
}

long double number_at(struct value value, int64_t element) {
    return element_value(value.type, address_of(value, element));
}

static int64_t truncated(long double number) {
    return fabsl(number) < 0x1p63L ? (int64_t)number : number > 0 ? INT64_MAX : INT64_MIN;
}

int64_t integer_at(struct value value, int64_t element) {
    return truncated(number_at(value, element));
}

void set_number(struct value value, int64_t element, long double number) {
    char *address = (char *)address_of(value, element);
    if (type_is_integer(value.type))
        copy_element(address, &(int64_t){truncated(number)}, type_size(value.type));
    else
        element_write(value.type, address, jm_real(NULL, (double)number).value);
}

void copy_known(struct value to, struct value from) {
    for (int64_t i = 0, count = count_of(to); i < count; i++)
        copy_element((char *)address_of(to, i), address_of(from, i), type_size(to.type));
}

const char *shape_text(struct value value, char text[SHAPE_TEXT]) {
    char *end = stpcpy(text, "[");
    for (int axis = 0; axis < value.rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", value.sizes[axis]);
    stpcpy(end, "]");
    return text;
}
