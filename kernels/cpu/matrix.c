#include "kernels/cpu/matrix.h"

#include <string.h>

struct layout layout_of(const struct operand *operand, bool transposed) {
    int size = type_size(operand->type), shift = operand->packed_rows >> 1;
    ptrdiff_t down = operand->row_stride * size, across = operand->col_stride * size;
    return transposed ? (struct layout){across, down, size, 0, shift}
                      : (struct layout){down, across, size, shift, 0};
}

/* A VNNI matrix is 2 or 4 plain ones woven together, so it takes that many copies. */
static void exchange(const struct isa *isa, const struct layout *layout, char *matrix, struct region region,
                     char *rows, ptrdiff_t pitch, bool reads) {
    int down = layout->row_shift, across = layout->column_shift;
    for (int r = 0; r < 1 << down && r < region.rows; r++) {
        for (int c = 0; c < 1 << across && c < region.columns; c++) {
            struct grid placed = {matrix + place_of(layout, region.row + r, region.column + c),
                                  layout->row_stride, layout->column_stride};
            struct grid dense = {rows + r * pitch + c * layout->size, pitch << down, layout->size << across};
            isa->moves->copy(reads ? &dense : &placed, reads ? &placed : &dense,
                             ((region.rows - r - 1) >> down) + 1, ((region.columns - c - 1) >> across) + 1,
                             layout->size);
        }
    }
}

static struct grid grid_at(const struct layout *layout, char *matrix, struct region region) {
    return (struct grid){matrix + region.row * layout->row_stride + region.column * layout->column_stride,
                         layout->row_stride, layout->column_stride};
}

void gather(const struct isa *isa, const struct layout *layout, const char *matrix, struct region region,
            char *rows, ptrdiff_t pitch) {
    if (layout_is_vnni(layout)) {
        exchange(isa, layout, (char *)matrix, region, rows, pitch, true);
        return;
    }
    const struct grid from = grid_at(layout, (char *)matrix, region);
    isa->moves->copy(&(struct grid){rows, pitch, layout->size}, &from, region.rows, region.columns,
                     layout->size);
}

void scatter(const struct isa *isa, const struct layout *layout, char *matrix, struct region region,
             const char *rows, ptrdiff_t pitch) {
    if (layout_is_vnni(layout)) {
        exchange(isa, layout, matrix, region, (char *)rows, pitch, false);
        return;
    }
    const struct grid to = grid_at(layout, matrix, region);
    isa->moves->copy(&to, &(struct grid){(char *)rows, pitch, layout->size}, region.rows, region.columns,
                     layout->size);
}

/* The type to pass through when there is no direct cast. Each cast is exact, saturates no sooner than the
 * target does, or rounds to odd. */
static jm_type stopover(jm_type from, jm_type to, bool *to_odd) {
    bool to_real = type_is_real(to);
    *to_odd = to_real && type_size(from) == 8;
    if (type_size(from) < 4)
        return type_is_real(from) ? JM_F32 : JM_S32;
    if (type_is_real(from) && !to_real)
        return from == JM_F64 ? JM_S64 : type_size(to) < 4 ? JM_S32 : JM_F64;
    if (*to_odd)
        return from == JM_F64 ? JM_F32 : JM_F64;
    if (from == JM_S32 && to_real)
        return JM_F64;
    return from == JM_S64 ? JM_S32 : JM_S64;
}

struct cast cast_between(const struct isa *isa, jm_type from, jm_type to) {
    struct cast cast = {.from_size = type_size(from), .to_size = type_size(to)};
    cast.whole = from == JM_F32 && to == JM_BF16   ? isa->casts->rows_to_bf16
                 : from == JM_BF16 && to == JM_F32 ? isa->casts->rows_from_bf16
                                                   : NULL;
    while (from != to && cast.op_count < MAX_CAST_OPS) {
        bool to_odd = false;
        jm_type next = isa->casts->direct[from][to] ? to : stopover(from, to, &to_odd);
        cast.ops[cast.op_count++] = to_odd ? isa->casts->to_odd[from] : isa->casts->direct[from][next];
        from = next;
    }
    return cast;
}

enum { CAST_LENGTH = 512 };

static void cast_grains(const struct cast *cast, char *out, const char *in, int count) {
    _Alignas(CACHE_LINE) char between[2][CAST_LENGTH * sizeof(double)];
    const void *arguments[3] = {in};
    for (int i = 0; i < cast->op_count; i++) {
        char *result = i == cast->op_count - 1 ? out : between[i & 1];
        cast->ops[i](result, arguments, count);
        arguments[0] = result;
    }
}

void cast_run(const struct cast *cast, char *out, const char *in, int count) {
    if (cast->op_count == 0) {
        memcpy(out, in, (size_t)count * cast->to_size);
    } else if (count < VECTOR_GRAIN) {
        char from[VECTOR_GRAIN * sizeof(double)] = {0}, to[sizeof from];
        memcpy(from, in, (size_t)count * cast->from_size);
        cast_grains(cast, to, from, VECTOR_GRAIN);
        memcpy(out, to, (size_t)count * cast->to_size);
    } else {
        for (int done = 0, length; done < count; done += length) {
            done = MIN(done, count - VECTOR_GRAIN); /* a ragged end overlaps what came before */
            length = MIN((count - done) & -VECTOR_GRAIN, CAST_LENGTH);
            cast_grains(cast, out + done * cast->to_size, in + done * cast->from_size, length);
        }
    }
}

void cast_rows(const struct cast *cast, char *out, ptrdiff_t out_pitch, const char *in, ptrdiff_t pitch,
               int rows, int columns) {
    if (cast->whole)
        cast->whole(out, out_pitch, in, pitch, rows, columns);
    for (int r = 0; !cast->whole && r < rows; r++)
        cast_run(cast, out + r * out_pitch, in + r * pitch, columns);
}
