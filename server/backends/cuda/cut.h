/* Cuts a job into pieces, each a problem of its own that takes about a millisecond and whose host operands
 * fit a staging tile. Pure: the same job is always cut the same way, and so gives the same bits. */
#ifndef JM_SERVER_BACKENDS_CUDA_CUT_H
#define JM_SERVER_BACKENDS_CUDA_CUT_H

#include "kernels/cuda/host/family.h"

/* Batch dimensions come first. Pieces are visited in this order too, k changing fastest. */
enum { AXIS_M = MAX_BATCH_RANK, AXIS_N, AXIS_K, AXIS_COUNT };

/* Carried sums lie in rows whose length is a multiple of this. */
enum { CARRY_PITCH_STEP = 16 };

struct piece {
    int64_t origin[AXIS_COUNT], size[AXIS_COUNT];
};

struct cut {
    bool transposed; /* `whole` is the job's transpose, with a and b swapped */
    struct problem whole;

    int64_t whole_size[AXIS_COUNT], piece_size[AXIS_COUNT], parts[AXIS_COUNT];
    int64_t piece_count;
    struct problem full_piece; /* with host operands as they lie in their tiles */
    struct choice choice;
    uint64_t tile_bytes[MAX_SLOTS]; /* 0 for an operand on the device */
    uint64_t staged_bytes;          /* their sum */
    uint64_t carry_bytes;           /* 0 unless k is cut */
    double seconds;                 /* of all pieces, without copies */
};

/* Sets `whole` and `transposed`, so that the first output's columns have its smallest stride. */
void cut_orient(const struct problem *problem, struct cut *cut);

/* After cut_orient. Returns false if the kernel cannot run the job. */
bool cut_job(const struct family *family, const struct gpu_kernel *kernel, const struct gpu *gpu,
             struct cut *cut, char reason[CHOICE_REASON]);

struct piece cut_piece(const struct cut *cut, int64_t index);

static inline bool ends_sum(const struct cut *cut, const struct piece *piece) {
    return piece->origin[AXIS_K] + piece->size[AXIS_K] == cut->whole_size[AXIS_K];
}

/* The job's slot for one of `whole`. */
static inline int job_slot(const struct cut *cut, int slot) {
    return cut->transposed && cut->whole.is_product && slot <= SLOT_B ? SLOT_B - slot : slot;
}

static inline bool is_factor(const struct problem *problem, int slot) {
    return problem->is_product && slot <= SLOT_B;
}

static inline bool is_read(const struct problem *problem, int slot) {
    return is_factor(problem, slot) || problem->program->read >> slot & 1;
}

static inline bool is_written(const struct problem *problem, int slot) {
    return problem->program->written >> slot & 1;
}

static inline int row_axis(const struct problem *problem, int slot) {
    return problem->is_product && slot == SLOT_B ? AXIS_K : AXIS_M;
}

static inline int col_axis(const struct problem *problem, int slot) {
    return problem->is_product && slot == SLOT_A ? AXIS_K : AXIS_N;
}

/* In elements; for the rows of a VNNI operand, from group to group. 0 for an axis that the operand lacks. */
int64_t stride_along(const struct problem *problem, int slot, int axis);

/* The same for the operand as it lies in its tile. */
int64_t staged_stride_along(const struct cut *cut, int slot, int axis);

/* In bytes, from the operand's element 0 to the piece's. */
int64_t piece_offset(const struct cut *cut, int slot, const struct piece *piece);

/* The bytes that the operand's elements fill, and those from its lowest to its highest. */
uint64_t operand_bytes(const struct problem *problem, int slot);
uint64_t operand_span(const struct problem *problem, int slot);

/* Whether pinning all that the operand spans would be in proportion to its size. */
bool operand_is_dense(const struct problem *problem, int slot);

#endif
