/* The instructions that interpreter_compile.c writes and interpreter.c runs. */
#pragma once

#include "kernels/cpu/listing.h"

enum { MAX_REGISTERS = MAX_LISTING_NODES / 2 };

enum action { DO_FILL, DO_COMPUTE, DO_LOAD, DO_STORE, DO_ROW, DO_COLUMN, DO_BATCH, DO_TAKE, DO_FOLD };

struct instruction {
    enum action action;
    uint16_t out, in[3]; /* registers */
    union {
        vector_op *op;       /* compute */
        struct ir_node node; /* fill */
        struct {             /* load, store and take */
            int slot;
            ptrdiff_t offset; /* to the operand's real or imaginary part, or to the held array */
            struct layout layout;
            rows_op *convert; /* if not NULL, the register has f32, and the operand dense rows */
        };
        struct { /* fold: of values, their keys, and perhaps indices */
            const struct fold *fold;
            bool has_indices;
        };
    };
};

struct interpreter {
    const struct isa *isa;
    const struct problem *problem;
    int span, span_columns; /* the elements in a register, and how many of them one row may supply */
    int register_bytes;
    bool transposed;
    bool has_one_store; /* so nothing is read after memory changes, and registers may stand for memory */
    bool streams;       /* its operands are too large to be in cache */
    int fill_count, count;
    struct instruction code[]; /* the fills come first */
};
