/* Turns a plan for narrow weights and one slice of a job into launches. */
#include "kernels/cuda/host/narrow.h"
#include "kernels/cuda/host/tensor_map.h"

/* Both factors are loaded as bytes. */
static CUresult launch_hopper(const struct launch *launch, const struct narrow_plan *plan,
                              struct tiling *tiling, int shared_bytes) {
    const struct problem *problem = launch->problem;
    struct operand_layout *a = &tiling->operands[VIEW_A], *b = &tiling->operands[VIEW_B];
    uint32_t bits = factor_bits(problem, SLOT_B);
    CUtensorMap maps[2];
    a->box_extent = MIN(tiling->rows, tiling->height);
    CUresult result = encode_map(&maps[VIEW_A], a, problem->k * 2, tiling->rows,
                                 (struct box){1, K_BLOCK_BYTES, a->box_extent, false});
    if (result == CUDA_SUCCESS)
        result = encode_map(
            &maps[VIEW_B], b, divide_up(problem->k * bits, 8), tiling->cols,
            (struct box){1, stage_depth(problem, plan->portable) * bits / 8, tiling->width, false});
    if (result != CUDA_SUCCESS)
        return result;
    void *parameters[] = {maps, tiling, (void *)launch->job};
    uint32_t teams = plan->stream.teams, blocks = MIN(tiling->spans, (uint32_t)launch->gpu->multiprocessors);
    if (teams)
        blocks = teams > 1 ? tiling->split_tiles.value : tiling->spans;
    return launch_overlapped(launch, launch->functions[NARROW_PRODUCT], blocks,
                             teams ? teams * (plan->stream.warps + 1) * 32 : HOPPER_THREADS, 1, shared_bytes,
                             parameters);
}

CUresult narrow_launch(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    struct narrow_plan plan;
    memcpy(&plan, launch->choice->detail, sizeof plan);
    struct tiling tiling = {.rows = problem->m,
                            .cols = problem->n,
                            .depth =
                                divide_up(problem->k, stage_depth(problem, plan.portable)) * K_BLOCK_BYTES,
                            .frozen = plan.layouts[SLOT_B] == LAYOUT_REPACKED ? 0 : launch->frozen,
                            .partials = launch->workspace,
                            .counters = launch->counters};
    for (int i = 0; i < problem->batch_rank; i++)
        tiling.batch_sizes[i] = divisor_of(problem->batch_sizes[i]);
    blocking_apply(&plan.blocking, problem->batch_count, &tiling);
    CUresult result = prepare_factors(launch, plan.format, plan.layouts, launch->functions[NARROW_REPACK],
                                      launch->workspace + narrow_workspace(&plan), &tiling);
    if (result != CUDA_SUCCESS)
        return result;
    int shared_bytes = launch->choice->entries[NARROW_PRODUCT].shared_bytes;
    if (!plan.portable || plan.stream.teams)
        return launch_hopper(launch, &plan, &tiling, shared_bytes);
    void *parameters[] = {&tiling, (void *)launch->job};
    return launch_overlapped(launch, launch->functions[NARROW_PRODUCT], tiling.spans, NARROW_THREADS, 1,
                             shared_bytes, parameters);
}
