/* What the host tells an Intel GPU kernel. Both C and OpenCL C read this file, so every field has a fixed
 * width and its natural alignment. */
#pragma once

#include "kernels/expr/ir.h"

/* Work-items in a group, and the rows and columns of the result that the group makes. */
enum {
    XE_APPLY_ITEMS = 64,
    XE_GENERAL_ITEMS = 64,
    XE_GENERAL_TILE = 32,
    XE_XMX_ITEMS = 256,
    XE_XMX_TILE = 128
};

/* The columns that a group can sort for a top. */
enum { XE_WIDEST_PART = 2 * IR_MAX_TOP };

enum { XE_SLOTS = JM_MAX_OPERANDS + 2, XE_NO_SLOT = -1 };
enum { XE_A, XE_B, XE_D, XE_C };

/* Specialization constants, each of 64 bits. Node i has the two from XE_CONSTANT_NODES + 2 * i. */
enum { XE_FOLDED_NODES = 48 };
enum {
    XE_CONSTANT_SUM_TYPE,   /* products only */
    XE_CONSTANT_NODE_COUNT, /* 0: the built-in program, which scales a product or copies an operand */
    XE_CONSTANT_NODES,
    XE_CONSTANT_END = XE_CONSTANT_NODES + 2 * XE_FOLDED_NODES
};

/* The interpreter has these instead. Bit i is set if the program uses the operation IR_FIRST_FUNCTION + i. */
enum { XE_CONSTANT_F32_FUNCTIONS, XE_CONSTANT_F64_FUNCTIONS };

/* A node of the IR. */
struct xe_node {
    uint64_t code;  /* the fields below */
    uint64_t value; /* of a constant or a scalar */
};

/* In place of IR_STORE, the operation that stores a reduction. Only the second launch does it. */
enum { XE_STORE_RESULT = IR_LOWERED_END };

/* The first bit of each field of a node's code. */
enum {
    XE_NODE_OP = 0,
    XE_NODE_TYPE = 8,     /* of the first argument, or else of the node */
    XE_NODE_ELEMENT = 13, /* the element type that is loaded, stored or converted to; or a reduction's kind */
    XE_NODE_SLOT = 18,    /* or a reduction's place among an element's sums */
    XE_NODE_PART = 23,
    XE_NODE_X = 24, /* the arguments' nodes */
    XE_NODE_Y = 36,
    XE_NODE_Z = 48,
    XE_NODE_HAS_INDEX = 60, /* an arg form has a second argument */
    XE_NODE_END = 61
};

/* Which elements lie side by side in memory. */
enum xe_order { XE_SCATTERED, XE_BY_ROWS, XE_BY_COLUMNS, XE_VNNI };

/* A matrix as 2D block transfers see it. All but `height` and `y` count bytes. */
struct xe_surface {
    int64_t offset; /* from the surface's base to the slice's first element, which is at (x, y) */
    int32_t width, height, pitch, x, y, unused;
};

/* An operand within one slice. Strides count bytes. */
struct xe_view {
    int64_t row_stride, col_stride;
    int64_t table_rows;
    int32_t type, size;
    int32_t packed_shift; /* log2 of the rows that VNNI packs together */
    int32_t order;
    int32_t whole_words; /* of a or b: each four bytes along K are one aligned word */
    int32_t unused;
    struct xe_surface surface;
};

/* One slice of a job: some matrices, or a block of one, over a range of K. Coordinates count from its corner.
 * After the struct come `node_count` nodes, then for each matrix the address of each operand's corner. */
struct xe_launch {
    int64_t first_batch, first_row, first_col;
    uint64_t alpha, beta; /* the built-in program's, in the sum's type */
    uint64_t sums;        /* address of the sums between launches: 8 bytes for each part of each element */
    uint64_t registers;   /* address of the interpreter's values: 8 bytes for each node of each work-item */
    uint64_t bad_index;   /* address of a word that is 0 until an index lies outside its table */
    int32_t batches, rows, cols, depth;
    int32_t operand_count, node_count;
    int32_t sum_parts;   /* 2 if complex, 1 if real; with no product, the number of reductions */
    int32_t adds_sums;   /* `sums` holds the earlier part of K */
    int32_t leaves_sums; /* write `sums`, and do not run the program */
    int32_t conjugate_a, conjugate_b;
    int32_t adds_c;                           /* the built-in program has a beta term */
    int32_t source, target;                   /* the slots of the built-in copy */
    int32_t block_output;                     /* the slot that is written by 2D block stores, or XE_NO_SLOT */
    int32_t part_width, part_results, is_top; /* of reductions */
    struct xe_view views[XE_SLOTS];
};
