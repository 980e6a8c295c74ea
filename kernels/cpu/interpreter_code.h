/* The instructions that interpreter_compile.c writes and interpreter.c runs. */
#pragma once

#include "kernels/cpu/matrix.h"

enum { MAX_REGISTERS = IR_MAX_NODES + 8, SLOT_ACC = MAX_SLOTS };

enum action { DO_FILL, DO_COMPUTE, DO_LOAD, DO_STORE, DO_ROW, DO_COLUMN, DO_BATCH };

struct instruction {
    enum action action;
    uint16_t out, in[3];        /* registers */
    vector_op *op;              /* compute */
    const struct ir_node *node; /* fill */
    int slot, offset;           /* load and store: the operand, and the bytes to its real or imaginary part */
    struct layout layout;       /* likewise */
};

struct interpreter {
    const struct isa *isa;
    const struct problem *problem;
    int span, span_columns; /* the elements in a register, and how many of them one row may supply */
    int register_bytes;
    bool has_one_store; /* so nothing is read after memory changes, and registers may stand for memory */
    bool streams;       /* its operands are too large to be in cache */
    int fill_count, count;
    struct instruction code[]; /* the fills come first */
};
