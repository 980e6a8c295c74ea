/* A job made ready for one kernel, and the launching of its pieces. */
#ifndef JM_SERVER_BACKENDS_CUDA_PLAN_H
#define JM_SERVER_BACKENDS_CUDA_PLAN_H

#include "kernels/cuda/host/codegen.h"
#include "server/backends/cuda/cut.h"
#include "server/backends/cuda/jit/modules.h"
#include "server/backends/cuda/routes/gather_plan.h"

enum route {
    ROUTE_DIRECT,   /* the dispatch thread launches each piece */
    ROUTE_STREAMED, /* the feeder does, since the job needs copies or memory of its own */
    ROUTE_GATHERED  /* the small-job kernel takes it from a ring */
};

struct plan {
    struct small_plan small; /* only if gathered */
    enum route route;
    const struct family *family;
    struct cut cut;
    struct generated generated;          /* with no text under a shortcut */
    struct module *modules[MAX_ENTRIES]; /* NULL where built in */
    CUfunction functions[MAX_ENTRIES];
};

_Static_assert(offsetof(struct plan, cut.whole.m) <= PREPARED_HOT_BYTES, "a gathered job needs only these");

enum { WORKSPACE_ALIGNMENT = 1024 };

/* Where a piece runs. */
struct lane {
    enum stream_role role;
    char *workspace, *carry;
    uint32_t *counters;
};

/* Gives the lane its counters and a workspace, for as long as the device is open. */
jm_status lane_open(struct lane *lane, uint64_t workspace_bytes, struct failure *failure);

/* `address`, moved up to a multiple of WORKSPACE_ALIGNMENT. */
char *align_workspace(char *address);

/* A shortcut's alpha and beta, as device_job holds them. */
void shortcut_scalars(const struct problem *problem, const jm_number *scalars, uint64_t values[4]);

/* `tiles` has the address of each staged operand. It may be NULL if there is none. */
cudaError_t launch_piece(const struct task *task, const struct piece *piece, char *const *tiles,
                         const struct lane *lane);

/* Sets the task's progress and slice_ns for the piece that is now started. */
enum start_result piece_started(struct task *task, int64_t index, double copy_seconds);

#endif
