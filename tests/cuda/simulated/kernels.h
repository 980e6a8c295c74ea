/* The built-in general, copy and small-job kernels, on the processor, from their parameters alone. */
#pragma once

#include "kernels/cuda/abi/job.h"
#include "kernels/cuda/abi/small.h"

void simulate_product(const struct device_job *job);
void simulate_copy(const struct device_job *job, uint32_t target);

/* Runs the jobs that wait, and leaves. */
void simulate_small_jobs(const struct small_launch *launch);
