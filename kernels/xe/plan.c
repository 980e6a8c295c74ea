#include "kernels/xe/plan.h"

#include <stdio.h>

/* Slices start on multiples of this, which suits VNNI, whole XMX blocks and the alignment of surfaces. */
enum { GRAIN = 64 };

/* The kernels count in 32 bits, and a launch lists its matrices' addresses. */
enum { MAX_ELEMENTS = 1 << 28, MAX_DEPTH = 1 << 24, MAX_MATRICES = 1 << 13 };

static const double slice_seconds = 2e-3, transfer_bytes_per_second = 4e9;

int xe_sum_parts(const struct problem *problem) {
    return !problem->is_product ? 0 : type_is_complex(problem->sum_type) ? 2 : 1;
}

uint64_t xe_sums_bytes(const struct problem *problem, struct xe_extent size) {
    return size.batches * size.rows * size.cols * xe_sum_parts(problem) * sizeof(uint64_t);
}

/* The costs here are cautious guesses, not measurements: they rank the families and size the slices. */
static double cycles_per_multiply(const struct xe_plan *plan) {
    jm_type sum = plan->problem->sum_type;
    if (plan->family >= XE_XMX)
        return (plan->family == XE_XMX_BLOCK ? 0.25 : 0.5) * (sum == JM_S32 ? 0.5 : 1);
    return 3 * (type_is_complex(sum) ? 4 : 1) * (type_size(type_part(sum)) == 8 ? 8 : 1);
}

double xe_slice_seconds(const struct xe_plan *plan, struct xe_extent size) {
    const struct problem *problem = plan->problem;
    if (plan->is_transfer)
        return (double)size.cols * type_size(problem->operands[0].type) / transfer_bytes_per_second;
    double rows = (double)size.rows, cols = (double)size.cols, depth = (double)size.depth;
    double per_element = 32.0 * problem->operand_count +
                         (plan->form == XE_INTERPRETED ? 64.0 : 4.0) * problem->program->node_count;
    double cycles = rows * cols * per_element, serial = 0;
    if (problem->is_product) {
        const double least = XE_GENERAL_TILE;
        cycles +=
            (rows > least ? rows : least) * (cols > least ? cols : least) * depth * cycles_per_multiply(plan);
        serial = 32 * depth * cycles_per_multiply(plan); /* one group walks along K, however wide the GPU */
    }
    return (cycles * (double)size.batches / plan->gpu->lane_count + serial) / plan->gpu->clock;
}

static int block_output_of(enum xe_family family, const struct problem *problem) {
    if (family != XE_XMX_BLOCK || xe_form_of(problem) == XE_INTERPRETED)
        return XE_NO_SLOT;
    int slot = __builtin_ctz(problem->program->written);
    jm_type type = problem->operands[slot].type;
    bool has_store = !type_is_complex(type) && (type_size(type) == 2 || type_size(type) == 4);
    return has_store && slot > SLOT_B && !xe_broken_rule(problem, slot) ? slot : XE_NO_SLOT;
}

static bool is_transfer(const struct problem *problem) {
    return problem->shortcut == SHORTCUT_COPY && problem->batch_count == 1 && problem->m == 1 &&
           problem->operands[0].col_stride == 1 && problem->operands[1].col_stride == 1;
}

static struct xe_plan unsliced(const struct xe_gpu *gpu, enum xe_family family,
                               const struct problem *problem) {
    return (struct xe_plan){.gpu = gpu,
                            .problem = problem,
                            .family = family,
                            .form = xe_form_of(problem),
                            .is_transfer = is_transfer(problem),
                            .block_output = block_output_of(family, problem),
                            .slice = xe_whole(problem)};
}

static bool describe_broken_rule(const struct problem *problem, char *reason, size_t reason_size) {
    for (int slot = SLOT_A; slot <= SLOT_B; slot++) {
        const char *rule = xe_broken_rule(problem, slot);
        if (rule) {
            snprintf(reason, reason_size, "no 2D block loads, as %s %s", slot == SLOT_A ? "a" : "b", rule);
            return true;
        }
    }
    return false;
}

static void describe(const struct xe_plan *plan, char *reason, size_t reason_size) {
    static const char *const forms[] = {"built in", "folded into the kernel", "interpreted, being long"};
    const char *engine = plan->is_transfer ? "the driver's own copy" : "vector units";
    char rule[128] = "";
    if (plan->family == XE_XMX_BLOCK) {
        engine = plan->block_output == XE_NO_SLOT ? "XMX with 2D block loads"
                                                  : "XMX with 2D block loads and stores";
    } else if (plan->family == XE_XMX) {
        engine = "XMX through local memory";
        if (plan->gpu->lanes == 16)
            describe_broken_rule(plan->problem, rule, sizeof rule);
    }
    snprintf(reason, reason_size, "%s; %s%sthe program is %s", engine, rule, *rule ? "; " : "",
             forms[plan->form]);
}

double xe_estimate(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                   char *reason, size_t reason_size) {
    if (!gpu->fp64 && xe_needs_fp64(problem)) {
        snprintf(
            reason, reason_size,
            "this GPU has no f64 arithmetic, which an integer beside a real number needs too, unless it is "
            "cast as in f32(x)");
        return -1;
    }
    if (family >= XE_XMX && sums_bytes_widely(problem)) {
        snprintf(reason, reason_size, NARROW_SUMS);
        return -1;
    }
    if (family == XE_XMX_BLOCK && describe_broken_rule(problem, reason, reason_size))
        return -1;
    struct xe_plan plan = unsliced(gpu, family, problem);
    describe(&plan, reason, reason_size);
    return xe_slice_seconds(&plan, plan.slice);
}

/* Stages the host operands that are read and written as given. */
static void map_operands(const struct xe_plan *plan, struct xe_extent size, bool read, bool written,
                         struct xe_arena_map *map) {
    const struct problem *problem = plan->problem;
    uint32_t factors = problem->is_product ? 1 << SLOT_A | 1 << SLOT_B : 0;
    for (int slot = 0; slot < problem->operand_count; slot++) {
        if (problem->operands[slot].on_device || ((problem->program->read | factors) >> slot & 1) != read ||
            (problem->program->written >> slot & 1) != written)
            continue;
        bool is_surface = plan->family == XE_XMX_BLOCK && (slot <= SLOT_B || slot == plan->block_output);
        map->stagings[slot] = xe_staging_of(problem, slot, size, is_surface);
        map->offsets[slot] = map->end;
        map->end += xe_round_up(map->stagings[slot].bytes, xe_block_rules.base_alignment);
    }
}

void xe_map_arena(const struct xe_plan *plan, struct xe_extent size, struct xe_arena_map *map) {
    const struct problem *problem = plan->problem;
    size_t launch_bytes = sizeof(struct xe_launch) + xe_step_count(problem) * sizeof(struct xe_step) +
                          size.batches * problem->operand_count * sizeof(uint64_t);
    *map = (struct xe_arena_map){.end = xe_round_up((int64_t)launch_bytes, xe_block_rules.base_alignment)};
    map_operands(plan, size, true, false, map);
    map->download_start = map->end;
    map_operands(plan, size, true, true, map);
    map->upload_end = map->end;
    map_operands(plan, size, false, true, map);
}

static bool fits_memory(const struct xe_plan *plan, struct xe_extent size) {
    int64_t elements = size.batches * size.rows * size.cols;
    if (elements > MAX_ELEMENTS || size.depth > MAX_DEPTH || size.batches > MAX_MATRICES)
        return false;
    bool keeps_sums = size.depth < plan->problem->k || plan->form == XE_INTERPRETED;
    if (keeps_sums && xe_sums_bytes(plan->problem, size) > XE_SUMS_BYTES)
        return false;
    struct xe_arena_map map;
    xe_map_arena(plan, size, &map);
    return map.end <= XE_ARENA_BYTES;
}

/* Returns false at the smallest slice, which always fits in memory. K goes last, as cutting it makes the sums
 * pass through memory. */
static bool halve(struct xe_extent *size) {
    if (size->batches > 1) {
        size->batches = xe_divide_up(size->batches, 2);
        return true;
    }
    int64_t *longest = size->rows >= size->cols ? &size->rows : &size->cols;
    if (*longest <= GRAIN || size->depth / 4 > *longest)
        longest = &size->depth;
    if (*longest <= GRAIN)
        return false;
    *longest = xe_round_up(xe_divide_up(*longest, 2), GRAIN);
    return true;
}

void xe_make_plan(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                  struct xe_plan *plan) {
    *plan = unsliced(gpu, family, problem);
    while (xe_slice_seconds(plan, plan->slice) > slice_seconds || !fits_memory(plan, plan->slice))
        if (!halve(&plan->slice))
            break;
}
