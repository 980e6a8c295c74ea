/* Turns a tiled plan and one slice of a job into launches. */
#include <string.h>

#include "kernels/cuda/host/tiled.h"
#include "proto/arithmetic.h"

/* `element` is the type's size, unless the loads should round to tf32. */
struct box {
    CUtensorMapDataType element;
    uint32_t size, length, lines;
};

static CUtensorMapDataType unsigned_of(int size) {
    return size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : size == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                       : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

static CUresult encode(CUtensorMap *map, const struct operand_layout *layout, uint32_t length, uint32_t lines,
                       struct box box) {
    const cuuint64_t sizes[] = {length, lines, layout->matrix_count};
    const cuuint64_t pitches[] = {layout->pitch, layout->matrix_pitch};
    const cuuint32_t box_sizes[] = {box.length, box.lines, 1}, element_strides[] = {1, 1, 1};
    uint32_t line = box.length * box.size;
    CUtensorMapSwizzle swizzle = line == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                 : line == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                              : CU_TENSOR_MAP_SWIZZLE_32B;
    return driver.cuTensorMapEncodeTiled(map, box.element, 3, layout->data, sizes, pitches, box_sizes,
                                         element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* As TensorMaps in hopper.cuh. */
struct maps {
    CUtensorMap of[3], edges[2];
};

static CUresult encode_factor(struct maps *maps, const struct tiled_plan *plan, struct tiling *tiling,
                              uint32_t view) {
    struct operand_layout *layout = &tiling->operands[view];
    uint32_t size = plan->format.split ? 4 : plan->format.size, line = K_BLOCK_BYTES / size;
    uint32_t extent = view == VIEW_A ? tiling->rows : tiling->cols, depth = tiling->depth / size;
    uint32_t tile = view == VIEW_A ? tiling->height : tiling->width,
             sharers = view == tiling->shared_view ? tiling->cluster : 1;
    CUtensorMapDataType element =
        plan->operation == OPERATION_TF32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : unsigned_of((int)size);
    layout->line_elements = line;
    if (layout->transposed) {
        layout->box_extent = MIN(tile, line);
        layout->extent = round_up(extent, layout->box_extent);
        return encode(&maps->of[view], layout, extent, depth,
                      (struct box){element, size, layout->box_extent, line});
    }
    layout->extent = extent;
    layout->box_extent = MIN(extent, tile / sharers);
    layout->has_edge = extent % layout->box_extent != 0;
    CUresult result =
        encode(&maps->of[view], layout, depth, extent, (struct box){element, size, line, layout->box_extent});
    if (result != CUDA_SUCCESS || !layout->has_edge)
        return result;
    return encode(&maps->edges[view], layout, depth, extent,
                  (struct box){element, size, line, extent % layout->box_extent});
}

static CUresult encode_result(CUtensorMap *map, const struct launch *launch, struct tiling *tiling) {
    struct operand_layout *layout = &tiling->operands[VIEW_D];
    if (!launch->job->resumes && !launch->job->suspends)
        tiling->store_method = store_method_of(launch->problem, layout);
    layout->data = launch->job->views[VIEW_D].data;
    if (tiling->store_method != STORE_TMA)
        return CUDA_SUCCESS;
    int size = type_size(launch->problem->operands[SLOT_D].type);
    return encode(map, layout, tiling->cols, tiling->rows,
                  (struct box){unsigned_of(size), size, K_BLOCK_BYTES / size, BOX_ROWS});
}

static CUresult launch_hopper(const struct launch *launch, const struct tiled_plan *plan,
                              struct tiling *tiling) {
    struct maps maps = {0};
    CUresult result = encode_factor(&maps, plan, tiling, VIEW_A);
    if (result == CUDA_SUCCESS)
        result = encode_factor(&maps, plan, tiling, VIEW_B);
    if (result == CUDA_SUCCESS)
        result = encode_result(&maps.of[VIEW_D], launch, tiling);
    if (result != CUDA_SUCCESS)
        return result;
    /* No more blocks than it takes to finish in as many waves. */
    uint32_t slots = launch->gpu->multiprocessors / tiling->cluster;
    uint32_t waves = divide_up(tiling->spans, slots);
    uint32_t clusters = tiling->split_tiles.value && waves > 1 ? slots : divide_up(tiling->spans, waves);
    void *parameters[] = {&maps, tiling, (void *)launch->job};
    return launch_overlapped(launch, launch->functions[TILED_PRODUCT], clusters * tiling->cluster,
                             HOPPER_THREADS, tiling->cluster, blocking_shared_bytes(&plan->blocking, false),
                             parameters);
}

CUresult tiled_launch(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    struct tiled_plan plan;
    memcpy(&plan, launch->choice->detail, sizeof plan);
    struct tiling tiling = {.rows = problem->m,
                            .cols = problem->n * reals_of(problem),
                            .depth = depth_of(problem, plan.format),
                            .operation = plan.operation,
                            .partials = launch->workspace,
                            .counters = launch->counters};
    for (int i = 0; i < problem->batch_rank; i++)
        tiling.batch_sizes[i] = divisor_of(problem->batch_sizes[i]);
    blocking_apply(&plan.blocking, problem->batch_count, &tiling);
    tiling.alternates = tiling.depth % K_BLOCK_BYTES == 0;
    CUfunction repack = launch->choice->entry_count > TILED_REPACK ? launch->functions[TILED_REPACK] : NULL;
    CUresult result =
        prepare_factors(launch, plan.format, plan.layouts, repack,
                        launch->workspace + blocking_workspace(&plan.blocking, plan.sum_size), &tiling);
    if (result != CUDA_SUCCESS)
        return result;
    if (!plan.portable)
        return launch_hopper(launch, &plan, &tiling);
    void *parameters[] = {&tiling, (void *)launch->job};
    return driver.cuLaunchKernel(
        launch->functions[TILED_PRODUCT], tiling.spans, 1, 1, PORTABLE_THREADS(tiling.width), 1, 1,
        blocking_shared_bytes(&plan.blocking, true), launch->stream, parameters, NULL);
}
