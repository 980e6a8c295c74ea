#include "kernels/xe/slice.h"

#include "kernels/slicer/stager.h"
#include "proto/arithmetic.h"

char *xe_corner(const struct xe_slice *slice, int slot, char *arena) {
    const struct slicing *slicing = &slice->plan->slicing;
    return slicing->copy_bytes[slot]
               ? arena + slice->plan->offsets[slot]
               : slice->arguments->data[slot] + slice_offset(slicing, &slice->box, slot);
}

void xe_copy_operand(const struct xe_slice *slice, int slot, char *host_arena, bool uploads) {
    const struct slicing *slicing = &slice->plan->slicing;
    char *copy = xe_corner(slice, slot, host_arena);
    struct lines lines[2];
    lines_of(slicing, &slice->box, slot, slice->arguments->data[slot], lines);
    for (int i = 0; i < 2; i++)
        lines_copy(&lines[i], copy, 0, INT64_MAX, uploads);
    if (uploads && xe_is_surface(slice->plan, slot))
        xe_clear_padding(slicing, &slice->box, slot, copy);
}

static bool has_whole_words(const struct xe_view *view, int slot, uint64_t corner_bits) {
    int64_t along = slot == SLOT_A ? view->col_stride : view->row_stride;
    int64_t across = slot == SLOT_A ? view->row_stride : view->col_stride;
    if ((corner_bits | (uint64_t)across) % 4)
        return false;
    return view->order == XE_VNNI ? slot == SLOT_B && along % 4 == 0 : along == view->size;
}

static void describe_operand(const struct xe_slice *slice, int slot, char *arena, struct xe_launch *launch) {
    const struct problem *problem = &slice->problem;
    struct xe_view *view = &launch->views[slot];
    *view = xe_view_of(&slice->plan->slicing, &slice->box, slot);
    const char *first = xe_corner(slice, slot, arena);
    uint64_t *corners = (uint64_t *)((struct xe_node *)(launch + 1) + launch->node_count), corner_bits = 0;
    for (int64_t matrix = 0; matrix < problem->batch_count; matrix++) {
        const char *corner = first + batch_offset(problem, &problem->operands[slot], matrix) * view->size;
        corners[matrix * problem->operand_count + slot] = (uintptr_t)corner;
        corner_bits |= (uintptr_t)corner;
    }
    view->whole_words = has_whole_words(view, slot, corner_bits);
}

static uint32_t *bad_index_word(const struct xe_slice *slice, const struct xe_workspace *workspace) {
    return (uint32_t *)(workspace->host_arena + slice->plan->download_start);
}

bool xe_met_bad_index(const struct xe_slice *slice, const struct xe_workspace *workspace) {
    return slice->problem.program->tables && *bad_index_word(slice, workspace);
}

void xe_write_launch(const struct xe_slice *slice, const struct xe_workspace *workspace) {
    const struct xe_plan *plan = slice->plan;
    const struct problem *problem = &slice->problem;
    bool runs_program = xe_ends_sums(slice);
    struct xe_launch *launch = (struct xe_launch *)workspace->host_arena;
    *launch = (struct xe_launch){.first_batch = slice_first_batch(&plan->slicing, &slice->box),
                                 .first_row = slice->box.origin[AXIS_ROW],
                                 .first_col = slice->box.origin[AXIS_COLUMN],
                                 .sums = (uintptr_t)workspace->sums,
                                 .registers = (uintptr_t)workspace->registers,
                                 .bad_index = (uintptr_t)(workspace->arena + plan->download_start),
                                 .batches = problem->batch_count,
                                 .rows = problem->m,
                                 .cols = problem->n,
                                 .depth = problem->k,
                                 .operand_count = problem->operand_count,
                                 .sum_parts = xe_sum_parts(problem),
                                 .adds_sums = slice->box.origin[AXIS_SUMMED] > 0,
                                 .leaves_sums = !runs_program || plan->mode == XE_INTERPRETED,
                                 .conjugate_a = problem->conjugate_a,
                                 .conjugate_b = problem->conjugate_b,
                                 .block_output = runs_program ? plan->block_output : XE_NO_SLOT,
                                 .part_width = MIN(problem->part_width, problem->n),
                                 .part_results = problem->part_results,
                                 .is_top = xe_is_top(problem)};
    if (problem->program->tables)
        *bad_index_word(slice, workspace) = 0;
    xe_write_program(problem, slice->arguments->scalars, launch);
    for (int slot = 0; slot < (runs_program ? problem->operand_count : SLOT_B + 1); slot++)
        describe_operand(slice, slot, workspace->arena, launch);
}

struct xe_grid xe_grid_of(const struct xe_slice *slice, enum xe_family family) {
    const struct problem *problem = &slice->problem;
    if (family >= XE_GENERAL) {
        int tile = family == XE_GENERAL ? XE_GENERAL_TILE : XE_XMX_TILE;
        return (struct xe_grid){divide_up(problem->n, tile), divide_up(problem->m, tile),
                                problem->batch_count};
    }
    if (family == XE_REDUCE) {
        int64_t parts = problem->batch_count * problem->m * part_count(problem);
        return (struct xe_grid){xe_is_top(problem) ? parts : divide_up(parts, XE_APPLY_ITEMS), 1, 1};
    }
    int64_t groups = divide_up(problem->batch_count * problem->m * problem->n, XE_APPLY_ITEMS);
    if (family == XE_INTERPRET) {
        int64_t group_bytes = (int64_t)sizeof(uint64_t) * XE_APPLY_ITEMS * xe_node_count(problem);
        groups = MIN(groups, XE_REGISTER_BYTES / group_bytes);
    }
    return (struct xe_grid){groups, 1, 1};
}

uint32_t xe_group_items(enum xe_family family) {
    return family >= XE_XMX ? XE_XMX_ITEMS : family == XE_GENERAL ? XE_GENERAL_ITEMS : XE_APPLY_ITEMS;
}
