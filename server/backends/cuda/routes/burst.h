/* Launches bursts: slice by slice, or from a recording once the same one has come a few times. */
#pragma once

#include "server/backends/cuda/routes/recording.h"

jm_status bursts_open(struct failure *failure);
void bursts_close(void);

/* Stops at the first launch that fails. */
cudaError_t burst_launch(const struct burst *burst, const struct lane *lane);
