/* Modules that tests/cuda/emulator's stand-in for NVRTC made, and launches of their kernels. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#include "tests/cuda/emulator/emulator.h"

bool is_emulated(const void *image);
CUresult emulated_load(CUmodule *module, const void *image);
CUresult emulated_function(CUfunction *function, CUmodule module, const char *name);

/* Whether JM_EMULATED_KERNELS asks for this built-in kernel. */
bool wants_emulation(const char *name);

/* A launch with its own copy of the parameters, or NULL if the driver would refuse it. Release it with
 * free(). */
struct emulated_launch *emulated_launch_of(const CUlaunchConfig *config, CUfunction function,
                                           void **parameters);
