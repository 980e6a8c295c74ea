/* Files that the build puts inside the worker. A zero byte follows each, and a NULL name ends each list. */
#pragma once

struct embedded {
    const char *name, *bytes;
};

extern const struct embedded embedded_images[];  /* compiled kernels, named as "general" */
extern const struct embedded embedded_sources[]; /* for NVRTC, named from the project's root */
