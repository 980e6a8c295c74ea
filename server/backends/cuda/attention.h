/* Attention's plans and slices, in place of plan.h's. They always take the direct route. */
#pragma once

#include "server/backends/cuda/plan.h"

/* As plan_slices. */
bool plan_attention(struct plan *plan, const struct gpu_kernel *kernel, char reason[CHOICE_REASON]);

/* As slice_started. */
enum start_result attention_started(struct task *task, int64_t index);

cudaError_t launch_attention(const struct task *task, int64_t index, const struct lane *lane);
