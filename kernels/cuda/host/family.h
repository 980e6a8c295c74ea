/* What a family of CUDA kernels gives the back end.
 *
 * A family sees only whole problems in device memory. The back end divides a long job into slices, each a
 * problem of its own, and stages host operands. Where it can, it transposes a product so that the output's
 * columns have its smallest stride; that swaps a and b, so take their types from the problem, not from the
 * row. It never transposes a problem that has features.
 *
 * A product without features is `in_graph` here only if it is a *layer*: it is neither transposed nor sliced
 * along K, its order along K must not depend on its rows, and its entries must be among a few. */
#pragma once

#include <string.h>

#include "kernels/cuda/abi/bell.h"
#include "kernels/cuda/abi/job.h"
#include "kernels/cuda/abi/rows.h"
#include "kernels/cuda/host/recorder.h"
#include "kernels/problem.h"

enum { MAX_ENTRIES = 4, MOST_SIBLINGS = 4, CHOICE_REASON = 200, LAUNCH_COUNTERS = 16384 };

enum { FULL_F64_SLOWDOWN = 2 };

struct gpu {
    int arch; /* 90 for sm_90 */
    int multiprocessors;
    int shared_bytes; /* the most that one block may have */
    int l2_bytes;
    int f64_slowdown; /* how many times faster f32 is */
    double clock;     /* Hz */
    double bandwidth; /* of device memory, bytes/s */

    /* From gpu_classify(), which may also raise f64_slowdown. */
    int tensor_slowdown; /* how many times slower than the models' own are the narrow types' tensor cores */
    double link;         /* bytes/s from the host; not a class, so no choice may depend on it */
};

/* A __global__ function. FILE.cu defines a macro ENTRY(name, ...) that declares one, extern "C", and uses it
 * under `#ifndef __CUDACC_RTC__` for each that is built ahead of time. NVRTC compiles that file followed by
 * ENTRY(name, arguments) when a fused entry meets a generated program, or when the entry was not built. */
struct entry {
    const char *file; /* such as "general" */
    char name[64];
    char arguments[128];
    int shared_bytes; /* dynamic; the same wherever this name is used */
    bool fused;       /* it uses Epilogue */
};

struct generated;
struct gpu_kernel;

/* How a kernel would run a problem. It must also serve any problem that differs only in smaller sizes. */
struct choice {
    double seconds;               /* on the device, not counting the first launch; slices are sized by it */
    uint64_t workspace;           /* bytes */
    int64_t granule_m, granule_n; /* slices start at multiples of these, and of 64 */
    uint32_t sum_order;           /* see struct backend */
    bool must_divide;             /* it is too large for a slice, whatever its seconds */
    int entry_count;
    struct entry entries[MAX_ENTRIES];
    int64_t detail[16]; /* the family's own */

    /* Gives every first entry that the layer could have with other rows, and counts them. May be NULL. */
    int (*siblings)(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                    struct entry entries[MOST_SIBLINGS]);
};

/* What the back end asks or allows for one slice. */
struct launch_options {
    struct index_alarm alarm; /* for a problem that takes */
    struct bell bell;         /* a kernel may ring it, unless it is zeros */
    bool is_independent;      /* the factors may be read, and the outputs written, beside the kernel before */
};

struct launch {
    const struct gpu *gpu;
    const struct choice *choice;
    const CUfunction *functions;   /* one for each entry */
    const struct problem *problem; /* this slice */
    const struct device_job *job;  /* the same with its addresses, to pass to kernels by value */
    char *workspace;               /* aligned to 1024; holds other clients' data, so write before reading */
    uint32_t *counters;            /* LAUNCH_COUNTERS zeros, to be left zero */
    CUstream stream;
    struct launch_options options;
    struct recorder *recorder; /* or NULL */
    uint32_t frozen; /* bit i: factor i is a constant, which may be read before earlier kernels have ended */
    int segment_count; /* as in the worker's struct task */
    const struct segment *segments;
    const struct generated *generated; /* for the segments' scalars */
};

/* A family starts its kernels only through these two, so that they can be recorded. The first is for a kernel
 * that calls await_earlier_kernels(). */
CUresult launch_overlapped(const struct launch *launch, CUfunction function, unsigned blocks,
                           unsigned threads, unsigned cluster, unsigned shared_bytes, void **parameters);
CUresult launch_in_turn(const struct launch *launch, CUfunction function, unsigned blocks, unsigned threads,
                        unsigned shared_bytes, void **parameters);

static inline struct view view_of(const struct operand *operand, char *data) {
    struct view view = {data, operand->row_stride, operand->col_stride,
                        {0},  operand->type,       operand->packed_rows >> 1};
    memcpy(view.batch_strides, operand->batch_strides, sizeof view.batch_strides);
    return view;
}

/* A row of the kernel table. Rows may share a name. */
struct gpu_kernel {
    const char *name;
    jm_type a, b; /* JM_TYPE_NONE: it runs apply jobs */
    jm_precision precision;
    jm_shapes shapes;       /* the engine's tile, or zeros */
    int min_arch, max_arch; /* max_arch 0: no limit */
    int variant;            /* the family's own */
    int min_toolkit;        /* as CUDA_VERSION counts */
    unsigned features;      /* as in the worker's struct kernel */
};

static inline bool kernel_suits(const struct gpu_kernel *kernel, int arch, int toolkit) {
    return arch >= kernel->min_arch && (!kernel->max_arch || arch <= kernel->max_arch) &&
           toolkit >= kernel->min_toolkit;
}

struct family {
    const struct gpu_kernel *kernels;
    int kernel_count;

    /* Pure and quick. `choice` starts zeroed. Returns false if the kernel cannot run the problem.
     * `reason` gets a phrase for the report either way. */
    bool (*choose)(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]);

    /* Queues all the launches of one slice, without waiting for anything. Attention has its own way. */
    CUresult (*launch)(const struct launch *launch);

    /* As the worker's backend.part_width. Only for a family that has FEATURE_REDUCE. */
    int64_t (*part_width)(const struct gpu_kernel *kernel, const struct gpu *gpu,
                          const struct problem *problem);
};

/* The preferred first, ending with NULL. */
extern const struct family *const families[];
