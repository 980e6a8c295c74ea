#include "server/backends/cuda/attention.h"

#include "kernels/cuda/host/attention.h"

bool plan_attention(struct plan *plan, const struct gpu_kernel *kernel, char reason[CHOICE_REASON]) {
    struct slicing *slicing = &plan->slicing;
    plan->choice = (struct choice){0};
    plan->carry_bytes = slicing->staged_bytes = 0;
    bool runs = plan->family->choose(kernel, &device.gpu, &slicing->whole, &plan->choice, reason);
    slicing->seconds = plan->choice.seconds;
    return runs;
}

static struct attention_work work_of(const struct task *task, struct segment *alone) {
    const struct plan *plan = task->prepared;
    if (task->segment_count)
        return (struct attention_work){&device.gpu, &plan->choice, task->segments, task->segment_count};
    *alone = (struct segment){task->problem, task->arguments};
    return (struct attention_work){&device.gpu, &plan->choice, alone, 1};
}

enum start_result attention_started(struct task *task, int64_t index) {
    struct segment alone;
    struct attention_work work = work_of(task, &alone);
    struct attention_slices slices = attention_slices(&work);
    task->slice_ns = slices.ns;
    task->progress = (float)(index + 1) / (float)slices.count;
    return index + 1 < slices.count ? START_MORE : START_LAST;
}

cudaError_t launch_attention(const struct task *task, int64_t index, const struct lane *lane) {
    const struct plan *plan = task->prepared;
    struct segment alone;
    struct attention_work work = work_of(task, &alone);
    struct launch launch = {&device.gpu, &plan->choice, plan->code.functions,
                            .stream = device.streams[lane->role], .recorder = lane->recorder};
    return from_driver(attention_launch(&launch, &work, &plan->code.generated, index));
}
