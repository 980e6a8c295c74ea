/* NVRTC, over the sources inside the worker. Needs no GPU. */
#pragma once

#include "kernels/cuda/host/family.h"

struct compilation {
    const struct entry *entry;
    const char *program; /* generated text, or NULL for the built-in epilogue */
    int operand_count;
    int arch;
};

/* As CUDA_VERSION counts: NVRTC's, and the older of that and the built-in kernels'. */
int compiler_toolkit(void);
int oldest_toolkit(void);

/* A text that differs whenever the compiled image could. Release it with free(). NULL if out of memory. */
char *compilation_key(const struct compilation *compilation);

/* Gives machine code, or PTX for a GPU that is newer than NVRTC. Takes from a tenth of a second to several.
 * Release the image with free(). */
jm_status compile(const struct compilation *compilation, char **image, size_t *size, struct failure *failure);
