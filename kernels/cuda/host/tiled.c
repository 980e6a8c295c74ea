/* The tiled kernels' rows of the table, and the choice of a plan for each. */
#include "kernels/cuda/host/tiled.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/cuda/host/codegen.h"
#include "proto/arithmetic.h"

_Static_assert(sizeof(struct tiled_plan) <= sizeof((struct choice *)0)->detail,
               "a plan must fit in a choice");

enum { WIDEST_TILE = 256 };

struct engine {
    const char *file, *name;
    bool portable;
    int widths[2];                                           /* zeros: that of the row's instruction */
    double k_block_cycles, throttle_share, lone_group_share; /* see struct workload */
};

static const struct engine engines[] = {
    [ENGINE_DIRECT] = {"wgmma", "Direct", false, {0}, 1.0 / 32, 0.21, 0.33},
    [ENGINE_PROMOTED] = {"wgmma", "Promoted", false, {0}, 1.0 / 30, 0.2, 0.6},
    [ENGINE_DMMA] = {"dmma", "Dmma", false, {128, 32}, 1.0 / 7.6, 0, 0.25},
    [ENGINE_PORTABLE_MMA] = {"portable", "Mma", true, {128, 256}, 1.0 / 17, 0.1, 0},
    [ENGINE_PORTABLE_DMMA] = {"portable", "Dmma", true, {64}, 1.0 / 7, 0, 0},
    [ENGINE_PORTABLE_FFMA] = {"portable", "Ffma", true, {128}, 1.0 / 2.6, 0, 0},
};

/* clang-format off */
#define FULL JM_PRECISION_FULL
#define TF32 JM_PRECISION_TF32
#define SPLIT JM_PRECISION_SPLIT
#define ROW(name, a, b, precision, m, n, k, min_arch, max_arch, engine) \
    {name, JM_##a, JM_##b, precision, {m, n, k, 0, 0, 0}, min_arch, max_arch, ENGINE_##engine, \
     ENGINE_##engine == ENGINE_DIRECT && JM_##a != JM_##b ? MIXED_SIGNS_TOOLKIT : 0, 0}
#define WGMMA(a, b, precision, n, k, engine) ROW("cuda_wgmma", a, b, precision, 64, n, k, 90, 90, engine)
#define WGMMA_WIDTHS(type, precision, k)                                                        \
    WGMMA(type, type, precision, 256, k, DIRECT), WGMMA(type, type, precision, 192, k, DIRECT), \
    WGMMA(type, type, precision, 128, k, DIRECT), WGMMA(type, type, precision, 64, k, DIRECT),  \
    WGMMA(type, type, precision, 32, k, DIRECT), WGMMA(type, type, precision, 16, k, DIRECT)
#define WGMMA_INT8(a, b) WGMMA(a, b, FULL, 256, 32, DIRECT), WGMMA(a, b, FULL, 64, 32, DIRECT)
#define WGMMA_FP8(a, b) WGMMA(a, b, FULL, 128, 32, PROMOTED), WGMMA(a, b, FULL, 64, 32, PROMOTED)
#define DMMA(type) ROW("cuda_dmma", type, type, FULL, 16, 8, 4, 90, 90, DMMA)
#define AMPERE(a, b, precision, k) ROW("cuda_mma", a, b, precision, 16, 8, k, 80, 0, PORTABLE_MMA)
#define MMA_F16(a, b) AMPERE(a, b, FULL, 16), ROW("cuda_mma", a, b, FULL, 16, 8, 8, 75, 75, PORTABLE_MMA)
#define MMA_INT8(a, b) AMPERE(a, b, FULL, 32), ROW("cuda_mma", a, b, FULL, 8, 8, 16, 75, 75, PORTABLE_MMA)
#define MMA_F64(type) ROW("cuda_mma", type, type, FULL, 8, 8, 4, 80, 0, PORTABLE_DMMA)
#define FFMA(type) ROW("cuda_ffma", type, type, FULL, 0, 0, 0, 75, 0, PORTABLE_FFMA)
#define PAIRS(rows, x, y) rows(x, x), rows(x, y), rows(y, x), rows(y, y)

static const struct gpu_kernel kernels[] = {
    WGMMA_WIDTHS(BF16, FULL, 16), WGMMA_WIDTHS(F16, FULL, 16), WGMMA_WIDTHS(F32, TF32, 8),
    PAIRS(WGMMA_INT8, S8, U8), PAIRS(WGMMA_FP8, E4M3, E5M2),
    WGMMA(F32, F32, SPLIT, 128, 8, PROMOTED), WGMMA(F32, F32, SPLIT, 64, 8, PROMOTED),
    WGMMA(C32, C32, FULL, 256, 16, DIRECT), WGMMA(C64, C64, TF32, 256, 8, DIRECT),
    WGMMA(C64, C64, SPLIT, 128, 8, PROMOTED),
    DMMA(F64), DMMA(C128), DMMA(F32), DMMA(C64),
    AMPERE(BF16, BF16, FULL, 16), AMPERE(F32, F32, TF32, 8), AMPERE(C64, C64, TF32, 8),
    MMA_F16(F16, F16), MMA_F16(C32, C32), PAIRS(MMA_F16, E4M3, E5M2), PAIRS(MMA_INT8, S8, U8),
    MMA_F64(F64), MMA_F64(C128), FFMA(F32), FFMA(C64),
};
/* clang-format on */

static bool is_fp8(jm_type type) {
    return type == JM_E4M3 || type == JM_E5M2;
}

static enum operation operation_of(const struct gpu_kernel *kernel, const struct engine *engine) {
    jm_type real = type_part(kernel->a);
    if (kernel->precision != JM_PRECISION_FULL)
        return kernel->precision == JM_PRECISION_TF32 ? OPERATION_TF32 : OPERATION_SPLIT;
    if (is_fp8(real))
        return engine->portable ? OPERATION_F16 : OPERATION_FP8;
    return real == JM_BF16  ? OPERATION_BF16
           : real == JM_F16 ? OPERATION_F16
           : real == JM_F32 ? OPERATION_F32
           : real == JM_F64 ? OPERATION_F64
                            : OPERATION_INT8;
}

static struct format format_of(jm_type type, enum operation operation, bool portable) {
    struct format format = {.split = operation == OPERATION_SPLIT,
                            .widened = is_fp8(type) && operation == OPERATION_F16};
    format.size = type_size(type_part(type)) * (format.split || format.widened ? 2 : 1);
    format.whole_words = portable;
    format.any_layout[SLOT_A] = !portable && (operation < OPERATION_TF32 || operation >= OPERATION_F32);
    format.any_layout[SLOT_B] = format.any_layout[SLOT_A] || operation < OPERATION_TF32;
    return format;
}

static struct tiled_plan plan_operands(const struct gpu_kernel *kernel, const struct problem *problem,
                                       const char *why_repacked[2]) {
    const struct engine *engine = &engines[kernel->variant];
    enum operation operation = operation_of(kernel, engine);
    struct tiled_plan plan = {.format = format_of(kernel->a, operation, engine->portable),
                              .operation = operation,
                              .sum_size =
                                  kernel->variant == ENGINE_DMMA || operation == OPERATION_F64 ? 8 : 4,
                              .portable = engine->portable};
    for (int slot = SLOT_A; slot <= SLOT_B; slot++) {
        jm_type type = problem->operands[slot].type;
        plan.layouts[slot] = layout_kind_of(problem, slot, plan.format, &why_repacked[slot]);
        if (plan.layouts[slot] == LAYOUT_TRANSPOSED || type == JM_U8 ||
            (type == JM_E5M2 && !plan.format.widened))
            plan.operation += slot == SLOT_A ? FLAG_A : FLAG_B;
    }
    return plan;
}

static double k_block_cycles(const struct gpu_kernel *kernel, const struct gpu *gpu,
                             const struct tiled_plan *plan, int width) {
    double cycles = engines[kernel->variant].k_block_cycles;
    if (kernel->variant == ENGINE_PORTABLE_DMMA)
        return cycles * gpu->f64_slowdown;
    if (kernel->variant == ENGINE_PORTABLE_FFMA)
        return cycles;
    if (kernel->variant == ENGINE_DMMA) /* f32 is twice as deep, and narrow tiles load more for each sum */
        return cycles * gpu->f64_slowdown / FULL_F64_SLOWDOWN * (plan->format.size == 4 ? 2.1 : 1) *
               (width < WIDE_TILE ? 1.3 : 1);
    return cycles * gpu->tensor_slowdown * (plan->format.split ? 1.4 : 1);
}

/* Fitted like those of blocking.c. Cycles are a multiprocessor's, for each sum. */
static const double TMA_BYTE_CYCLES = 0.038;
static const double COPY_BYTE_CYCLES = 0.07;
static const double OPERAND_CYCLES = 0.21;
static const double STORE_HIDDEN_SHARE = 0.3;
static const double INSTRUCTION_CYCLES = 1.0 / 128;

static void price_epilogue(const struct gpu_kernel *kernel, const struct gpu *gpu,
                           const struct problem *problem, int width, struct workload *work) {
    struct operand_layout layout;
    bool can_send = (kernel->variant == ENGINE_DIRECT || kernel->variant == ENGINE_PROMOTED) && width >= 64;
    enum store_method method = can_send ? store_method_of(problem, &layout) : STORE_STAGED;
    if (method == STORE_STAGED) {
        work->finish_cycles = OPERAND_CYCLES * (1 + (problem->operand_count - SLOT_C) / 8.0);
        if (problem->shortcut == SHORTCUT_NONE)
            work->finish_cycles += INSTRUCTION_CYCLES * program_cycles(problem->program, gpu);
        return;
    }
    int size = type_size(problem->operands[SLOT_D].type);
    work->finish_cycles = (method == STORE_TMA ? TMA_BYTE_CYCLES : COPY_BYTE_CYCLES) * size;
    if (kernel->variant == ENGINE_DIRECT && width >= WIDE_TILE)
        work->hidden_share = STORE_HIDDEN_SHARE * 2 / size;
}

static struct workload workload_of(const struct gpu_kernel *kernel, const struct gpu *gpu,
                                   const struct problem *problem, const struct tiled_plan *plan, int width) {
    struct workload work = {.rows = (double)problem->m,
                            .cols = (double)problem->n * reals_of(problem),
                            .batches = (double)problem->batch_count,
                            .k_blocks = ceil((double)depth_of(problem, plan->format) / K_BLOCK_BYTES),
                            .k_block_cycles = k_block_cycles(kernel, gpu, plan, width),
                            .sum_size = plan->sum_size,
                            .keeps_order = problem->in_graph,
                            .portable = plan->portable,
                            .throttle_share = engines[kernel->variant].throttle_share,
                            .lone_group_share = engines[kernel->variant].lone_group_share};
    price_epilogue(kernel, gpu, problem, width, &work);
    for (int slot = SLOT_A; slot <= SLOT_B; slot++) {
        const struct operand *factor = &problem->operands[slot];
        int64_t pitch = MAX(factor->row_stride, factor->col_stride);
        work.transposed[slot] = plan->layouts[slot] == LAYOUT_TRANSPOSED;
        work.straddles[slot] =
            plan->layouts[slot] != LAYOUT_REPACKED && pitch * type_size(factor->type) % 64 != 0;
    }
    for (int slot = 0; slot < problem->operand_count; slot++) {
        if (slot > SLOT_B)
            work.output_bytes += distinct_bytes(problem, slot);
        else if (plan->layouts[slot] == LAYOUT_REPACKED)
            work.factor_bytes[slot] = (double)repacked_bytes(problem, slot, plan->format);
        else
            work.factor_bytes[slot] = distinct_bytes(problem, slot);
    }
    return work;
}

/* For a layer, the widest of an engine's rows stands for all its widths, which give the same bits. */
static bool spans_widths(const struct gpu_kernel *kernel, const struct problem *problem) {
    return problem->in_graph && !problem->tile_n && kernel->variant == ENGINE_DIRECT &&
           type_is_real(kernel->a);
}

/* 0 after the last. */
static int width_of(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                    int option) {
    const struct engine *engine = &engines[kernel->variant];
    if (spans_widths(kernel, problem)) {
        const int widths[MOST_SIBLINGS] = {32, 64, 128,
                                           problem->n % 256 && problem->n % 192 == 0 ? 192 : 256};
        return option < MOST_SIBLINGS && (!option || widths[option - 1] < problem->n) ? widths[option] : 0;
    }
    if (engine->portable && option > 0 &&
        (problem->sum_type != JM_F32 ||
         gpu->shared_bytes < PORTABLE_STAGES(80) * (WIDE_TILE + WIDEST_TILE) * K_BLOCK_BYTES))
        return 0;
    if (engine->widths[0] || option > 0)
        return option < 2 ? engine->widths[option] : 0;
    /* A promoted tile is two instructions wide. */
    return (int)kernel->shapes.nsize *
           (kernel->variant == ENGINE_PROMOTED && kernel->shapes.nsize == 128 ? 2 : 1);
}

static double choose_blocking(const struct gpu_kernel *kernel, const struct gpu *gpu,
                              const struct problem *problem, struct tiled_plan *plan) {
    double best = INFINITY;
    for (int option = 0, width; (width = width_of(kernel, gpu, problem, option)); option++) {
        struct workload work = workload_of(kernel, gpu, problem, plan, width);
        struct blocking blocking;
        double seconds = blocking_choose(gpu, &work, width, &blocking);
        if (seconds < best) {
            best = seconds;
            plan->blocking = blocking;
        }
    }
    return best;
}

/* Whether each operand of the program has aligned runs along its rows, or one value for each row. Adds the
 * bits of the latter to `access`. Those that vary both ways must have no larger elements than `size`. */
static bool has_runs_across(const struct problem *problem, int run, int size, uint32_t *access) {
    for (int slot = SLOT_D; slot < problem->operand_count; slot++) {
        const struct operand *operand = &problem->operands[slot];
        int64_t strides = operand->row_stride;
        for (int i = 0; i < problem->batch_rank; i++)
            strides |= operand->batch_strides[i];
        if (operand->packed_rows > 1)
            return false;
        if (operand->col_stride == 0 && !(problem->program->written >> slot & 1))
            *access |= 1U << slot;
        else if (operand->col_stride != 1 || operand->alignment < 16 || strides % run ||
                 (operand->row_stride && type_size(operand->type) > size))
            return false;
    }
    return problem->shortcut == SHORTCUT_NONE && reals_of(problem) == 1;
}

/* Runs across move 16 bytes at a time, which pays only for narrow, aligned operands of a program. */
uint32_t access_of(const struct problem *problem) {
    uint32_t access = ACCESS_ACROSS;
    return has_runs_across(problem, ACROSS_RUN, 2, &access) ? access : ACCESS_DOWN;
}

/* A lane holds all its pairs' inputs while it multiplies, so they must be few. */
static uint32_t access_at_width(const struct gpu_kernel *kernel, const struct problem *problem, int width) {
    enum { WIDEST_PAIRED = 32, MOST_OPERANDS = 7 };
    uint32_t access = ACCESS_PAIRS;
    bool may_pair = spans_widths(kernel, problem) && width <= WIDEST_PAIRED && problem->n % 2 == 0 &&
                    problem->operand_count <= MOST_OPERANDS;
    return may_pair && has_runs_across(problem, 2, 4, &access) ? access : access_of(problem);
}

static void name_entry(const struct gpu_kernel *kernel, const struct problem *problem,
                       const struct tiled_plan *plan, struct entry *entry) {
    const struct engine *engine = &engines[kernel->variant];
    const char *sum = type_name(problem->sum_type), *real = type_name(type_part(problem->sum_type));
    const char *name =
        kernel->variant == ENGINE_DMMA && reals_of(problem) == 2 ? "ComplexDmma" : engine->name;
    *entry = (struct entry){.file = engine->file,
                            .shared_bytes = plan->portable ? blocking_shared_bytes(&plan->blocking, true)
                                                           : HOPPER_SHARED_BYTES,
                            .fused = true};
    snprintf(entry->name, sizeof entry->name, "%s_%s_%d", name, sum, plan->blocking.width);
    snprintf(entry->arguments, sizeof entry->arguments, "%s, %s, %s, %d, %u, %d", sum, name, real,
             plan->blocking.width, access_at_width(kernel, problem, plan->blocking.width), plan->operation);
}

static int list_siblings(const struct gpu_kernel *kernel, const struct gpu *gpu,
                         const struct problem *problem, struct entry entries[MOST_SIBLINGS]) {
    const char *why_repacked[2];
    struct tiled_plan plan = plan_operands(kernel, problem, why_repacked);
    int count = 0;
    for (int width; (width = width_of(kernel, gpu, problem, count)); count++) {
        plan.blocking = (struct blocking){MIN(width, WIDE_TILE), width, .stages = PORTABLE_STAGES(gpu->arch)};
        name_entry(kernel, problem, &plan, &entries[count]);
    }
    return count;
}

static void explain(const struct tiled_plan *plan, const char *why_repacked[2], char reason[CHOICE_REASON]) {
    const struct blocking *blocking = &plan->blocking;
    int used = snprintf(reason, CHOICE_REASON, "%dx%d tiles%s", blocking->height, blocking->width,
                        blocking->side_by_side  ? " in pairs side by side"
                        : blocking->cluster > 1 ? " in pairs"
                                                : "");
    if (blocking->split_tiles)
        used += snprintf(reason + used, CHOICE_REASON - used, ", %d split in %d along K",
                         blocking->split_tiles, blocking->parts);
    /* The back end may have exchanged a and b, so they go unnamed. */
    const char *first = why_repacked[SLOT_A], *second = why_repacked[SLOT_B];
    if (first || second)
        snprintf(reason + used, CHOICE_REASON - used, "; %s repacked%s, as %s %s",
                 first && second ? "both factors are" : "a factor is", plan->portable ? "" : " for TMA",
                 !(first && second) ? "it"
                 : first == second  ? "each"
                                    : "one",
                 first ? first : second);
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    if (sums_bytes_widely(problem)) {
        snprintf(reason, CHOICE_REASON, NARROW_SUMS);
        return false;
    }
    if (spans_widths(kernel, problem) && kernel->shapes.nsize < WIDEST_TILE) {
        snprintf(reason, CHOICE_REASON, "in a graph, its widest tile's row chooses the width");
        return false;
    }
    const char *why_repacked[2];
    struct tiled_plan plan = plan_operands(kernel, problem, why_repacked);
    choice->seconds = choose_blocking(kernel, gpu, problem, &plan);
    if (blocking_shared_bytes(&plan.blocking, plan.portable) > gpu->shared_bytes) {
        snprintf(reason, CHOICE_REASON, "its tiles do not fit in this GPU's shared memory");
        return false;
    }
    choice->workspace = blocking_workspace(&plan.blocking, plan.sum_size);
    choice->granule_m = cluster_height(&plan.blocking);
    choice->granule_n = cluster_width(&plan.blocking) / reals_of(problem);
    /* A whole tile takes K in order, unless it may go backwards for the cache's sake. Its shape changes no
     * bit. */
    if (!plan.blocking.split_tiles && (problem->in_graph || plan.portable || problem->m <= GROUP_ROWS))
        choice->sum_order = 1 + plan.operation;
    choice->siblings = problem->in_graph ? list_siblings : NULL;
    choice->entry_count = 1;
    name_entry(kernel, problem, &plan, &choice->entries[TILED_PRODUCT]);
    add_repacking(gpu, problem, plan.format, plan.layouts, choice);
    memcpy(choice->detail, &plan, sizeof plan);
    explain(&plan, why_repacked, reason);
    return true;
}

const struct family tiled_family = {kernels, sizeof kernels / sizeof *kernels, choose, tiled_launch, NULL};
