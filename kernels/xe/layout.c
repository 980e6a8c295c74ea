#include "kernels/xe/layout.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/xe/gpu.h"
#include "proto/arithmetic.h"

enum { MAX_HEIGHT = 1 << 24 };
#define MOST_ELEMENTS 0x1p52

/* A size or a place in one operand's own rows and columns. */
struct area {
    int64_t rows, cols;
};

static struct area area_of(const struct problem *problem, int slot, const int64_t extent[AXIS_COUNT]) {
    return (struct area){extent[row_axis(problem, slot)],
                         operand_columns(problem, slot, extent[col_axis(problem, slot)])};
}

static enum xe_order order_of(const struct operand *operand) {
    if (operand->packed_rows > 1)
        return XE_VNNI;
    return operand->col_stride == 1 ? XE_BY_ROWS : operand->row_stride == 1 ? XE_BY_COLUMNS : XE_SCATTERED;
}

/* As a surface sees an area: lines of memory, and elements along them. */
static struct area as_lines(const struct operand *operand, struct area area) {
    if (order_of(operand) == XE_BY_COLUMNS)
        return (struct area){area.cols, area.rows};
    return (struct area){area.rows / operand->packed_rows, area.cols * operand->packed_rows};
}

static int64_t pitch_of(const struct operand *operand, struct area lines) {
    int size = type_size(operand->type);
    if (lines.rows == 1)
        return round_up(lines.cols * size, xe_block_rules.pitch_alignment);
    return (order_of(operand) == XE_BY_COLUMNS ? operand->col_stride : operand->row_stride) * size;
}

const char *xe_broken_rule(const struct problem *problem, int slot) {
    const struct operand *operand = &problem->operands[slot];
    if (!operand->on_device)
        return NULL;
    int size = type_size(operand->type);
    enum xe_order order = order_of(operand);
    struct area area = area_of(problem, slot, problem->sizes);
    if (order == XE_SCATTERED || (slot != SLOT_B && order != XE_BY_ROWS))
        return slot == SLOT_B ? "has no stride of 1" : "is not row-major";
    if (order == XE_VNNI && (operand->col_stride != operand->packed_rows || area.rows % operand->packed_rows))
        return "has gaps in its VNNI packing";
    bool aligned = operand->alignment >= xe_block_rules.base_alignment;
    for (int i = 0; i < problem->batch_rank; i++)
        aligned &= operand->batch_strides[i] * size % xe_block_rules.base_alignment == 0;
    if (!aligned)
        return "has a base that is not a multiple of 64 bytes";

    struct area lines = as_lines(operand, area);
    int64_t width = lines.cols * size, pitch = pitch_of(operand, lines);
    if (width < xe_block_rules.min_width)
        return "has a width under 64 bytes";
    if (width % xe_block_rules.width_alignment)
        return "has a width that is not a multiple of 4 bytes";
    if (pitch < width)
        return "has a pitch under its width";
    if (pitch % xe_block_rules.pitch_alignment)
        return "has a pitch that is not a multiple of 16 bytes";
    return pitch > (int64_t)xe_block_rules.max_pitch || lines.rows > MAX_HEIGHT
               ? "has a pitch or height over 2^24"
               : NULL;
}

uint64_t xe_lay_out(struct problem *slice, int slot, bool is_surface) {
    struct operand *operand = &slice->operands[slot];
    struct operand copy = {operand->type, 1, xe_block_rules.base_alignment, .on_device = true};
    bool rows_vary = operand->row_stride || operand->packed_rows > 1, cols_vary = operand->col_stride;
    bool by_columns = operand->packed_rows == 1 && rows_vary && (!is_surface || slot == SLOT_B) &&
                      (!cols_vary || llabs(operand->row_stride) < llabs(operand->col_stride));
    struct area area = area_of(slice, slot, slice->sizes);
    int size = type_size(operand->type);
    double elements = 1; /* a slice that is still too large may overflow an integer */
    for (int i = 0; i < 2; i++) {
        bool along_rows = by_columns == (i == 0);
        if (!is_surface && !(along_rows ? rows_vary : cols_vary))
            continue;
        *(along_rows ? &copy.row_stride : &copy.col_stride) = (int64_t)elements;
        elements = fmin(elements * (double)(along_rows ? area.rows : area.cols), MOST_ELEMENTS);
        if (is_surface)
            elements = (double)round_up((int64_t)elements, xe_block_rules.min_width / size);
    }
    for (int i = slice->batch_rank - 1; i >= 0; i--) {
        if (operand->batch_strides[i]) {
            copy.batch_strides[i] = (int64_t)elements;
            elements = fmin(elements * (double)slice->batch_sizes[i], MOST_ELEMENTS);
        }
    }
    *operand = copy;
    return round_up((int64_t)elements * size, xe_block_rules.base_alignment);
}

static struct area staged_lines(const struct slicing *slicing, const struct slice *slice, int slot) {
    return as_lines(&slicing->full.operands[slot], area_of(&slicing->whole, slot, slice->size));
}

void xe_clear_padding(const struct slicing *slicing, const struct slice *slice, int slot, char *copy) {
    struct xe_view view = xe_view_of(slicing, slice, slot);
    int64_t filled = staged_lines(slicing, slice, slot).cols * view.size;
    for (uint64_t at = 0; filled < view.surface.width && at < slicing->copy_bytes[slot];
         at += view.surface.pitch)
        memset(copy + at + filled, 0, view.surface.width - filled);
}

/* It is the whole matrix: a slice at its edge could be too narrow to be one. */
static struct xe_surface surface_in_place(const struct problem *whole, const struct slice *slice, int slot) {
    const struct operand *operand = &whole->operands[slot];
    int size = type_size(operand->type);
    struct area lines = as_lines(operand, area_of(whole, slot, whole->sizes));
    struct area corner = area_of(whole, slot, slice->origin), place = as_lines(operand, corner);
    return (struct xe_surface){.offset = element_offset(operand, corner.rows, corner.cols) * size,
                               .width = lines.cols * size,
                               .height = lines.rows,
                               .pitch = pitch_of(operand, lines),
                               .x = place.cols * size,
                               .y = place.rows};
}

struct xe_view xe_view_of(const struct slicing *slicing, const struct slice *slice, int slot) {
    const struct operand *operand = &slicing->full.operands[slot];
    int size = type_size(operand->type);
    struct xe_view view = {.row_stride = operand->row_stride * size,
                           .col_stride = operand->col_stride * size,
                           .table_rows = slicing->whole.table_rows[slot],
                           .type = operand->type,
                           .size = size,
                           .packed_shift = operand->packed_rows >> 1,
                           .order = order_of(operand)};
    if (slicing->copy_bytes[slot]) {
        struct area lines = staged_lines(slicing, slice, slot);
        view.surface = (struct xe_surface){.width = round_up(lines.cols * size, xe_block_rules.min_width),
                                           .height = lines.rows,
                                           .pitch = MAX(view.row_stride, view.col_stride)};
    } else if (!xe_broken_rule(&slicing->whole, slot)) {
        view.surface = surface_in_place(&slicing->whole, slice, slot);
    }
    return view;
}
