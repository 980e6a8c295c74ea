/* Reading and writing parts of an operand, whatever its strides, packing and type. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/problem.h"
#include "proto/arithmetic.h"

/* How one matrix lies in memory. Strides count bytes. */
struct layout {
    ptrdiff_t row_stride, column_stride;
    int size;                    /* of what is read or written at each place */
    int row_shift, column_shift; /* VNNI: log2 of the rows, or columns, that lie side by side */
};

struct region {
    int64_t row, column;
    int rows, columns;
};

enum { MAX_CAST_OPS = 4 };

struct cast {
    vector_op *ops[MAX_CAST_OPS];
    rows_op *whole; /* all of it at once, or NULL */
    int op_count;   /* 0 between equal types */
    int from_size, to_size;
};

struct layout layout_of(const struct operand *operand, bool transposed);

static inline bool layout_is_vnni(const struct layout *layout) {
    return layout->row_shift || layout->column_shift;
}

static inline bool rows_are_dense(const struct layout *layout) {
    return layout->column_stride == layout->size && !layout->column_shift;
}

static inline ptrdiff_t place_of(const struct layout *layout, int64_t row, int64_t column) {
    int64_t within = (row & ((1 << layout->row_shift) - 1)) + (column & ((1 << layout->column_shift) - 1));
    return (row >> layout->row_shift) * layout->row_stride +
           (column >> layout->column_shift) * layout->column_stride + within * layout->size;
}

/* The operand's matrix with this flattened batch index. */
static inline char *matrix_of(const struct problem *problem, const struct arguments *arguments, int slot,
                              int64_t batch) {
    const struct operand *operand = &problem->operands[slot];
    return arguments->data[slot] +
           (batch ? batch_offset(problem, operand, batch) * type_size(operand->type) : 0);
}

static inline bool differs_by_batch(const struct problem *problem, int slot) {
    int64_t strides = 0;
    for (int i = 0; i < problem->batch_rank; i++)
        strides |= problem->operands[slot].batch_strides[i];
    return strides;
}

/* The program's operands that have an element for each of the domain's. */
static inline uint32_t elementwise_slots(const struct problem *problem) {
    const struct ir_program *program = problem->program;
    return (program->read | program->written) & ~program->tables & ~problem->reduced;
}

/* Between a region of a matrix and dense rows that are `pitch` bytes apart. */
void gather(const struct isa *isa, const struct layout *layout, const char *matrix, struct region region,
            char *rows, ptrdiff_t pitch);
void scatter(const struct isa *isa, const struct layout *layout, char *matrix, struct region region,
             const char *rows, ptrdiff_t pitch);

/* Between any two types that are not complex; it rounds once, as a store does. */
struct cast cast_between(const struct isa *isa, jm_type from, jm_type to);

/* Touches exactly `count` elements of each array. */
void cast_run(const struct cast *cast, char *out, const char *in, int count);
void cast_rows(const struct cast *cast, char *out, ptrdiff_t out_pitch, const char *in, ptrdiff_t pitch,
               int rows, int columns);
