/* A burst's launches as a CUDA graph, which the host starts in about the time of two launches. */
#pragma once

#include "server/backends/cuda/plan.h"

enum { MOST_BURST = 128 };

/* One of a burst: consecutive slices of one run, which are launched together. */
struct burst_slice {
    const struct task *task;
    int64_t index;
    struct launch_options options;
};

struct burst {
    int count;
    struct burst_slice slices[MOST_BURST];
};

/* Equal for slices that one recording can serve. */
uint64_t burst_slice_identity(const struct burst_slice *slice);

struct recording;

/* Launches nothing. NULL if the driver cannot make the graph. */
struct recording *recording_make(const struct burst *burst, const struct lane *lane);

/* Once, before it is launched. Too slow for the event loop, as is freeing it. */
bool recording_instantiate(struct recording *recording);
void recording_free(struct recording *recording);

/* Whether the burst has slices of the same identities. Their arguments may differ. */
bool recording_suits(const struct recording *recording, const struct burst *burst);

/* For a burst that it suits. After false nothing was launched, and the recording is of no more use. */
bool recording_launch(struct recording *recording, const struct burst *burst, const struct lane *lane);

/* Into the lane's stream, or to its recorder. */
cudaError_t launch_burst_slice(const struct burst_slice *slice, const struct lane *lane);
