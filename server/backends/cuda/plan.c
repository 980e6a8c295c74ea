#include "server/backends/cuda/plan.h"

#include <string.h>

#include "server/backends/cuda/memory.h"

char *align_workspace(char *address) {
    return address + -(uintptr_t)address % WORKSPACE_ALIGNMENT;
}

jm_status lane_open(struct lane *lane, uint64_t workspace_bytes, struct failure *failure) {
    uint64_t counter_bytes = LAUNCH_COUNTERS * sizeof *lane->counters;
    char *block;
    if (memory_allocate_zeroed(counter_bytes + WORKSPACE_ALIGNMENT + workspace_bytes, "a workspace", &block,
                               failure))
        return failure->code;
    lane->counters = (uint32_t *)block;
    lane->workspace = align_workspace(block + counter_bytes);
    return JM_OK;
}

void shortcut_scalars(const struct problem *problem, const jm_number *scalars, uint64_t values[4]) {
    struct ir_node node = {.op = IR_SCALAR, .type = (uint8_t)type_part(problem->sum_type)};
    int last = problem->shortcut == SHORTCUT_SCALE_ADD ? SCALAR_BETA : SCALAR_ALPHA;
    for (node.index = SCALAR_ALPHA; node.index <= last; node.index++) {
        for (node.part = 0; node.part <= type_is_complex(problem->sum_type); node.part++)
            values[2 * node.index + node.part] = ir_scalar_value(&node, scalars).u64;
        uint64_t *imaginary = &values[2 * node.index + 1];
        if (scalars[node.index].kind != JM_COMPLEX)
            *imaginary = NO_IMAGINARY_PART;
        else if (*imaginary == NO_IMAGINARY_PART)
            *imaginary -= 1; /* another NaN */
    }
}

static void set_scalars(const struct plan *plan, const jm_number *scalars, struct device_job *job) {
    const struct problem *problem = &plan->cut.whole;
    if (problem->shortcut == SHORTCUT_SCALE || problem->shortcut == SHORTCUT_SCALE_ADD)
        shortcut_scalars(problem, scalars, job->scalars);
    for (int i = 0; i < plan->generated.scalar_count; i++)
        job->scalars[i] =
            ir_scalar_value(&problem->program->nodes[plan->generated.scalar_nodes[i]], scalars).u64;
}

/* A piece at an edge is smaller than the full one, and keeps its strides. */
static void set_sizes(const struct cut *cut, const struct piece *piece, struct problem *problem) {
    problem->m = piece->size[AXIS_M];
    problem->n = piece->size[AXIS_N];
    problem->k = problem->is_product ? piece->size[AXIS_K] : 0;
    problem->batch_count = 1;
    for (int i = 0; i < problem->batch_rank; i++)
        problem->batch_count *= problem->batch_sizes[i] =
            piece->size[cut->whole.batch_rank - problem->batch_rank + i];
}

static struct view view_of(const struct operand *operand, char *data) {
    struct view view = {data, operand->row_stride, operand->col_stride,
                        {0},  operand->type,       operand->packed_rows >> 1};
    memcpy(view.batch_strides, operand->batch_strides, sizeof view.batch_strides);
    return view;
}

cudaError_t launch_piece(const struct task *task, const struct piece *piece, char *const *tiles,
                         const struct lane *lane) {
    const struct plan *plan = task->prepared;
    const struct cut *cut = &plan->cut;
    struct problem problem = cut->full_piece;
    set_sizes(cut, piece, &problem);
    struct device_job job = {
        .m = problem.m,
        .n = problem.n,
        .k = problem.k,
        .batch_count = problem.batch_count,
        .batch_rank = problem.batch_rank,
        .first_row = piece->origin[AXIS_M],
        .first_col = piece->origin[AXIS_N],
        .conjugate_a = problem.conjugate_a,
        .conjugate_b = problem.conjugate_b,
        .adds_c = problem.shortcut == SHORTCUT_SCALE_ADD,
        .resumes = piece->origin[AXIS_K] > 0,
        .suspends = !ends_sum(cut, piece),
        .carry = lane->carry,
        .carry_pitch = divide_up(problem.n, CARRY_PITCH_STEP) * CARRY_PITCH_STEP,
    };
    memcpy(job.batch_sizes, problem.batch_sizes, sizeof job.batch_sizes);
    for (int axis = 0; axis < cut->whole.batch_rank; axis++)
        job.first_batch = job.first_batch * cut->whole_size[axis] + piece->origin[axis];
    for (int i = 0; i < problem.operand_count; i++) {
        bool is_staged = tiles && cut->tile_bytes[i];
        char *data =
            is_staged ? tiles[i] : task->arguments.data[job_slot(cut, i)] + piece_offset(cut, i, piece);
        job.views[i] = view_of(&problem.operands[i], data);
    }
    set_scalars(plan, task->arguments.scalars, &job);

    struct launch launch = {&device.gpu, &cut->choice,    plan->functions, &problem,
                            &job,        lane->workspace, lane->counters,  device.streams[lane->role]};
    return from_driver(plan->family->launch(&launch));
}

enum start_result piece_started(struct task *task, int64_t index, double copy_seconds) {
    const struct cut *cut = &((const struct plan *)task->prepared)->cut;
    task->slice_ns = (uint64_t)((cut->choice.seconds + copy_seconds) * SECOND);
    task->progress = (float)(index + 1) / (float)cut->piece_count;
    return index + 1 < cut->piece_count ? START_MORE : START_LAST;
}
