#include "kernels/cuda/host/row_kernel.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DETAIL_THREADS, DETAIL_LANES, DETAIL_GROUP_ROWS };
enum { SECTOR_BYTES = 32, WIDEST_RUN = 8, RUNS_PER_LANE = 4, MOST_WALKED = 32 };

/* Where nothing is reduced, parts only spread a long row over the GPU. */
enum { ELEMENTWISE_PART = 1024 };

/* Instructions in a thread's unrolled code, which must compile in a second or so. */
enum { MOST_UNROLLED = 4096 };

/* A part keeps its full width up to so many cycles and bytes for each column. */
enum { CHEAP_CYCLES = 400, CHEAP_BYTES = 32 };

int64_t part_columns(const struct problem *problem) {
    return MIN(problem->program->reduction_count ? problem->part_width : ELEMENTWISE_PART, problem->n);
}

static bool spans_row(const struct problem *problem, int slot) {
    return problem->operands[slot].col_stride && !slot_is_reduced(problem, slot);
}

int column_bytes(const struct problem *problem, uint32_t views) {
    int bytes = 0;
    for (int i = 0; i < problem->operand_count; i++)
        if (views >> i & 1 && spans_row(problem, i))
            bytes += type_size(problem->operands[i].type);
    return bytes;
}

/* An arg form's indices are read only where it is won. */
static uint32_t streamed_views(const struct problem *problem) {
    if (!(problem->features & FEATURE_REDUCE))
        return problem->program->read | problem->program->written;
    struct row_analysis analysis;
    analyse_rows(problem, &analysis);
    return analysis.early_views;
}

static int element_size(const struct problem *problem) {
    struct row_analysis analysis;
    analyse_rows(problem, &analysis);
    return analysis.element_size;
}

int affordable_elements(const struct problem *problem, int wanted) {
    if (problem->program->node_count > MOST_INLINED_NODES)
        return 1;
    int size = element_size(problem);
    while (wanted > 1 && wanted * size > MOST_UNROLLED)
        wanted /= 2;
    return wanted;
}

/* One wide access to the smallest type, if the largest then takes no more than two. */
int row_run_width(const struct problem *problem) {
    uint32_t views = streamed_views(problem);
    int smallest = WIDEST_ACCESS, largest = 1;
    for (int i = 0; i < problem->operand_count; i++) {
        int size = column_bytes(problem, views & 1u << i);
        smallest = size ? MIN(size, smallest) : smallest;
        largest = MAX(size, largest);
    }
    int width = MIN(WIDEST_ACCESS / smallest, 2 * WIDEST_ACCESS / largest);
    return affordable_elements(problem, MIN(width, WIDEST_RUN));
}

int64_t affordable_part(const struct problem *problem, const struct gpu *gpu, int64_t wanted, int64_t least) {
    double cost = fmax(program_cycles(problem->program, gpu) / CHEAP_CYCLES,
                       (double)column_bytes(problem, problem->program->read) / CHEAP_BYTES);
    int64_t width = (int64_t)((double)wanted / fmax(cost, 1));
    return round_up(MAX(width, least), PART_GRANULE);
}

int resident_blocks(const struct problem *problem, int threads, int held_bytes) {
    enum { RESIDENT_THREADS = 1024, SHORT_PROGRAM = 80, FEW_BYTES = 128, FEW_OPERANDS = 4, MOST_BLOCKS = 16 };
    bool is_light = element_size(problem) <= SHORT_PROGRAM && held_bytes <= FEW_BYTES &&
                    problem->operand_count <= FEW_OPERANDS;
    return is_light ? MIN(RESIDENT_THREADS / threads, MOST_BLOCKS) : 1;
}

int lanes_for(int64_t runs, int each, int most) {
    int64_t lanes =
        MAX(power_of_two_above(divide_up(runs, each)), MIN(power_of_two_above(runs), FEWEST_LANES));
    return (int)MIN(lanes, most);
}

struct row_shape walking_shape(const struct problem *problem, int threads) {
    int width = row_run_width(problem);
    int lanes = lanes_for(divide_up(part_columns(problem), width), RUNS_PER_LANE, WARP_LANES);
    return (struct row_shape){
        .threads = threads, .resident = 1, .lanes = lanes, .width = width, .group_rows = 1};
}

int walking_rounds(const struct problem *problem, const struct row_shape *shape, int elements) {
    int64_t rounds =
        MIN(elements, affordable_elements(problem, MOST_WALKED)) / (shape->width * shape->group_rows);
    int64_t needed = power_of_two_above(divide_up(part_columns(problem) / shape->width, shape->lanes));
    return (int)MAX(MIN(rounds, needed), 1);
}

static int64_t stride_of_run(const struct operand *operand, bool down) {
    return down ? operand->row_stride : operand->col_stride;
}

static bool runs_are_contiguous(const struct problem *problem, int slot, bool down) {
    const struct operand *operand = &problem->operands[slot];
    return operand->packed_rows == 1 && stride_of_run(operand, down) == 1;
}

bool runs_are_aligned(const struct problem *problem, int slot, bool down, int length) {
    const struct operand *operand = &problem->operands[slot];
    int size = type_size(operand->type);
    uint64_t offsets = operand->alignment | (uint64_t)(stride_of_run(operand, !down) * size);
    for (int axis = 0; axis < problem->batch_rank; axis++)
        offsets |= (uint64_t)(operand->batch_strides[axis] * size);
    return runs_are_contiguous(problem, slot, down) && offsets % MIN(length * size, WIDEST_ACCESS) == 0;
}

/* The arguments of ROW_ENTRY. */
static void write_arguments(const struct problem *problem, const struct row_shape *shape,
                            struct entry *entry) {
    uint32_t contiguous = 0, aligned = 0, repeated = 0;
    for (int i = 0; i < problem->operand_count; i++) {
        const struct operand *operand = &problem->operands[i];
        if (slot_is_reduced(problem, i))
            continue;
        contiguous |= (uint32_t)runs_are_contiguous(problem, i, shape->down) << i;
        aligned |= (uint32_t)runs_are_aligned(problem, i, shape->down,
                                              shape->down ? shape->group_rows : shape->width)
                   << i;
        repeated |= (uint32_t)(operand->packed_rows == 1 && !stride_of_run(operand, shape->down)) << i;
    }
    snprintf(entry->arguments, sizeof entry->arguments,
             shape->down ? "%d, %d, 0x%x, 0x%x, 0x%x, %d, %d, %d, %d, %d"
                         : "%d, %d, 0x%x, 0x%x, 0x%x, %d, %d, %d, %d",
             shape->threads, shape->resident, contiguous, aligned, repeated, shape->down, shape->width,
             shape->rounds, shape->capacity ? shape->capacity : shape->lanes, shape->group_rows);
}

static int64_t count_parts(const struct problem *problem) {
    return divide_up(problem->n, part_columns(problem));
}

/* An operand that lies across the kernel's runs is moved a sector for each element, if only from L2. */
static double moved_bytes(const struct problem *problem, const struct row_analysis *analysis, bool down) {
    uint32_t views = streamed_views(problem);
    double lines = (double)(problem->batch_count * problem->m), bytes = 0;
    for (int i = 0; i < problem->operand_count; i++) {
        const struct operand *operand = &problem->operands[i];
        double size = type_size(operand->type), stride = (double)llabs(stride_of_run(operand, down));
        int passes = slot_is_read(problem, i) + slot_is_written(problem, i);
        if (slot_is_reduced(problem, i))
            bytes += lines * size * (double)operand_columns(problem, i, problem->n);
        else if (analysis->gathered_views >> i & 1)
            bytes += lines * (double)problem->n * SECTOR_BYTES;
        else if (views >> i & 1 && operand->col_stride && (operand->row_stride || lines == 1))
            bytes += lines * (double)problem->n * passes * fmin(fmax(stride, 1) * size, SECTOR_BYTES);
    }
    return bytes;
}

void choose_rows(const struct gpu *gpu, const struct problem *problem, const char *file,
                 const struct row_shape *shape, double unit_cycles, struct choice *choice) {
    struct entry *entry = &choice->entries[choice->entry_count++];
    *entry = (struct entry){.file = file, .fused = true};
    snprintf(entry->name, sizeof entry->name, "%s_program", file);
    write_arguments(problem, shape, entry);
    choice->detail[DETAIL_THREADS] = shape->threads;
    choice->detail[DETAIL_LANES] = shape->lanes;
    choice->detail[DETAIL_GROUP_ROWS] = shape->group_rows;

    /* Every thread costs some time, so a slice of a few milliseconds has far fewer than 2^31 units. */
    double lines = (double)(problem->batch_count * problem->m);
    double threads = lines / shape->group_rows * (double)count_parts(problem) * shape->lanes;
    struct row_analysis analysis;
    analyse_rows(problem, &analysis);
    double all = program_cycles(problem->program, gpu),
           each = all * analysis.element_size / analysis.whole_size;
    double cycles = threads * (unit_cycles + all - each) + lines * (double)problem->n * each;
    double arithmetic = cycles / (gpu->multiprocessors * 128 * gpu->clock);
    choice->seconds =
        3e-6 + fmax(arithmetic, moved_bytes(problem, &analysis, shape->down) / (0.9 * gpu->bandwidth));
}

CUresult launch_rows(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    const int64_t *detail = launch->choice->detail;
    int64_t groups = problem->m / detail[DETAIL_GROUP_ROWS], parts = count_parts(problem);
    struct row_grid grid = {.units = (uint32_t)(problem->batch_count * parts * groups),
                            .groups = divisor_of((uint32_t)groups),
                            .parts = divisor_of((uint32_t)parts),
                            .part_width = (uint32_t)part_columns(problem),
                            .part_results = (uint32_t)problem->part_results,
                            .alarm = launch->alarm};
    for (int axis = 0; axis < problem->batch_rank; axis++)
        grid.batch_sizes[axis] = divisor_of((uint32_t)problem->batch_sizes[axis]);
    memcpy(grid.table_rows, problem->table_rows, sizeof grid.table_rows);

    unsigned threads = detail[DETAIL_THREADS], cluster = detail[DETAIL_LANES] / threads;
    CUlaunchAttribute clustering = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                    .value.clusterDim = {cluster, 1, 1}};
    unsigned blocks = divide_up(grid.units * detail[DETAIL_LANES], threads);
    CUlaunchConfig config = {
        blocks,         1,           1,          threads, 1, 1, launch->choice->entries[0].shared_bytes,
        launch->stream, &clustering, cluster > 1};
    void *parameters[] = {(void *)launch->job, &grid};
    return driver.cuLaunchKernelEx(&config, launch->functions[0], parameters, NULL);
}
