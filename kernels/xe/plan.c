#include "kernels/xe/plan.h"

#include <stdio.h>

#include "proto/arithmetic.h"

/* The kernels count in 32 bits, and a launch lists its matrices' addresses. */
enum { MAX_ELEMENTS = 1 << 28, MAX_DEPTH = 1 << 24, MAX_MATRICES = 1 << 13 };

enum { SORTING_STAGES = 91 }; /* of the widest part */

static const double slice_seconds = 2e-3, guessed_link = 4e9; /* bytes/s */

int xe_sum_parts(const struct problem *problem) {
    return !problem->is_product                 ? (int)problem->program->reduction_count
           : type_is_complex(problem->sum_type) ? 2
                                                : 1;
}

/* One work-item sums a part in order, so parts are short. */
int64_t xe_part_width(const struct problem *problem) {
    return MIN(round_up(4 * MAX(problem->part_results, PART_GRANULE), PART_GRANULE), XE_WIDEST_PART);
}

uint64_t xe_sums_bytes(const struct problem *slice) {
    return slice->batch_count * slice->m * slice->n * xe_sum_parts(slice) * sizeof(uint64_t);
}

/* Cautious guesses, which with the driver's figures decide all that can change a result's bits. */
static double cycles_per_multiply(enum xe_family family, jm_type sum) {
    if (family >= XE_XMX)
        return (family == XE_XMX_BLOCK ? 0.25 : 0.5) * (sum == JM_S32 ? 0.5 : 1);
    return 3 * (type_is_complex(sum) ? 4 : 1) * (type_size(type_part(sum)) == 8 ? 8 : 1);
}

/* With the whole GPU at work, in the cycles of one lane. */
static double busy_cycles_per_multiply(const struct xe_plan *plan, const struct problem *slice) {
    const struct xe_gpu *gpu = plan->gpu;
    double flops = gpu->flops[plan->family >= XE_XMX ? slice->operands[SLOT_A].type : slice->sum_type];
    if (!plan->uses_rates || flops == 0)
        return cycles_per_multiply(plan->family, slice->sum_type);
    return (type_is_complex(slice->sum_type) ? 8 : 2) / flops * gpu->lane_count * gpu->clock;
}

double xe_slice_seconds(const struct xe_plan *plan, const struct problem *slice) {
    const struct xe_gpu *gpu = plan->gpu;
    double rows = (double)slice->m, cols = (double)slice->n, depth = (double)slice->k;
    if (plan->is_transfer)
        return cols * type_size(slice->operands[0].type) /
               (plan->uses_rates && gpu->link > 0 ? gpu->link : guessed_link);
    double per_element = 32.0 * slice->operand_count +
                         (plan->mode == XE_INTERPRETED ? 64.0 : 4.0) * slice->program->node_count;
    if (slice->reduced)
        per_element += 32.0 * (xe_is_top(slice) ? SORTING_STAGES : xe_sum_parts(slice));
    double cycles = rows * cols * per_element, serial = 0;
    if (slice->is_product) {
        cycles += MAX(rows, XE_GENERAL_TILE) * MAX(cols, XE_GENERAL_TILE) * depth *
                  busy_cycles_per_multiply(plan, slice);
        /* One group walks along K, however wide the GPU. */
        serial = 32 * depth * cycles_per_multiply(plan->family, slice->sum_type);
    }
    return (cycles * (double)slice->batch_count / gpu->lane_count + serial) / gpu->clock;
}

static int block_output_of(enum xe_family family, const struct problem *problem) {
    if (family != XE_XMX_BLOCK || xe_mode_of(problem) == XE_INTERPRETED)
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
                            .family = family,
                            .mode = xe_mode_of(problem),
                            .is_transfer = is_transfer(problem),
                            .block_output = block_output_of(family, problem),
                            .slicing.whole = *problem};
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
    static const char *const modes[] = {"built in", "folded into the kernel", "interpreted, being long"};
    const char *engine = plan->is_transfer ? "the driver's own copy" : "vector units";
    char rule[128] = "";
    if (plan->slicing.whole.reduced)
        engine = "vector units, which reduce in a second launch";
    if (plan->family == XE_XMX_BLOCK) {
        engine = plan->block_output == XE_NO_SLOT ? "XMX with 2D block loads"
                                                  : "XMX with 2D block loads and stores";
    } else if (plan->family == XE_XMX) {
        engine = "XMX through local memory";
        if (plan->gpu->lanes == 16)
            describe_broken_rule(&plan->slicing.whole, rule, sizeof rule);
    }
    snprintf(reason, reason_size, "%s; %s%sthe program is %s", engine, rule, *rule ? "; " : "",
             modes[plan->mode]);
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
    return xe_slice_seconds(&plan, problem);
}

bool xe_is_surface(const struct xe_plan *plan, int slot) {
    return plan->family == XE_XMX_BLOCK && (slot <= SLOT_B || slot == plan->block_output);
}

static uint64_t lay_out(const void *plan, struct problem *slice, int slot) {
    return xe_lay_out(slice, slot, xe_is_surface(plan, slot));
}

/* Places the staged operands that are read and written as given. */
static void map_operands(struct xe_plan *plan, bool read, bool written) {
    const struct problem *whole = &plan->slicing.whole;
    for (int slot = 0; slot < whole->operand_count; slot++) {
        if (slot_is_read(whole, slot) == read && slot_is_written(whole, slot) == written) {
            plan->offsets[slot] = plan->end;
            plan->end += (int64_t)plan->slicing.copy_bytes[slot];
        }
    }
}

static void map_arena(struct xe_plan *plan) {
    const struct problem *full = &plan->slicing.full;
    size_t launch_bytes = sizeof(struct xe_launch) + xe_node_count(full) * sizeof(struct xe_node) +
                          full->batch_count * full->operand_count * sizeof(uint64_t);
    plan->end = round_up((int64_t)launch_bytes, xe_block_rules.base_alignment);
    map_operands(plan, true, false);
    plan->download_start = plan->end;
    plan->end += full->program->tables ? xe_block_rules.base_alignment : 0;
    map_operands(plan, true, true);
    plan->upload_end = plan->end;
    map_operands(plan, false, true);
}

static enum verdict judge(void *context, const struct slicing *slicing, struct slice_cost *cost) {
    struct xe_plan *plan = context;
    const struct problem *full = &slicing->full;
    if (full->batch_count * full->m * full->n > MAX_ELEMENTS || full->k > MAX_DEPTH ||
        full->batch_count > MAX_MATRICES)
        return SLICE_TOO_LARGE;
    map_arena(plan);
    bool keeps_sums = slicing->parts[AXIS_SUMMED] > 1 || plan->mode == XE_INTERPRETED || full->reduced;
    bool fits = plan->end <= XE_ARENA_BYTES && (!keeps_sums || xe_sums_bytes(full) <= XE_SUMS_BYTES);
    cost->seconds = xe_slice_seconds(plan, full);
    bool is_least = full->reduced && full->batch_count == 1 && full->m <= FEWEST_REDUCED_ROWS &&
                    full->n <= full->part_width;
    return fits && (cost->seconds <= slice_seconds || is_least) ? SLICE_FITS : SLICE_TOO_LARGE;
}

static bool size_slices(struct xe_plan *plan) {
    struct slicer slicer = {
        .most_staged = XE_ARENA_BYTES, .lay_out = lay_out, .judge = judge, .context = plan};
    return slicer_run(&slicer, &plan->slicing) == SLICE_FITS;
}

/* Measured rates are noisy, and where K is divided decides a sum's bits. So they may resize the slices only
 * along the other axes. */
bool xe_make_plan(const struct xe_gpu *gpu, enum xe_family family, const struct problem *problem,
                  struct xe_plan *plan) {
    *plan = unsliced(gpu, family, problem);
    if (!size_slices(plan))
        return false;
    struct xe_plan measured = *plan;
    measured.uses_rates = true;
    if (size_slices(&measured) && measured.slicing.full.k == plan->slicing.full.k)
        *plan = measured;
    plan->uses_rates = true;
    return true;
}
