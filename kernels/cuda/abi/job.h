/* One slice of a job, as device code sees it. Shared by C, nvcc and NVRTC. */
#pragma once

#include "proto/jm_types.h"

/* A launch copies only the views that its kernel declares. */
#ifndef JOB_VIEWS
#ifdef __CUDACC__
#define JOB_VIEWS 4
#else
#define JOB_VIEWS (JM_MAX_OPERANDS + 2)
#endif
#endif

enum { JOB_BATCH_RANK = JM_MAX_RANK - 2, JOB_SCALARS = 64 };

/* In place of the imaginary part of a built-in scalar that is real. */
#define NO_IMAGINARY_PART (~(uint64_t)0)

/* The places of a product's operands; d and c hold only in the built-in epilogue. */
enum { VIEW_A, VIEW_B, VIEW_D, VIEW_C };

/* Strides count elements. */
struct view {
    char *data;
    int64_t row_stride, col_stride;
    int64_t batch_strides[JOB_BATCH_RANK];
    int32_t type;       /* jm_type */
    int32_t pack_shift; /* log2 of the rows that lie side by side */
};

struct device_job {
    int64_t m, n, k, batch_count;
    int64_t batch_sizes[JOB_BATCH_RANK];
    int64_t first_batch, first_row, first_col; /* the slice's place in the job */
    int32_t batch_rank;
    uint8_t conjugate_a, conjugate_b;
    uint8_t adds_c; /* for the built-in epilogue */

    /* A job sliced along K keeps its sums in `carry`. The epilogue sees to both flags. */
    uint8_t resumes;  /* add the carried sums */
    uint8_t suspends; /* carry the sums on, and leave the program to a later slice */
    char *carry;
    int64_t carry_pitch;

    /* Built in: alpha's two parts, then beta's, in the sum's type. Generated: the program's scalar nodes. */
    uint64_t scalars[JOB_SCALARS];
    struct view views[JOB_VIEWS];
};
