/* Writes the RowProgram that device/row_program.cuh describes. */
#pragma once

#include "kernels/cuda/host/writer.h"

/* How a program's nodes stand to its reductions. */
struct row_analysis {
    int stages;
    int element_size, whole_size; /* roughly, instructions: of what is done for each element, and of all */
    uint32_t early_views;
    uint32_t gathered_views; /* tables with an index that varies */
    bool has_late_take;      /* an index needs a reduction or the product, which no kernel can serve */
    struct {
        uint16_t stage;    /* how many stages must be folded before its value is known */
        bool varies;       /* from column to column */
        bool is_early;     /* a reduction or a take needs it */
        bool is_index;     /* a take does */
    } nodes[IR_MAX_NODES]; /* only the program's are set */
};

void analyse_rows(const struct problem *problem, struct row_analysis *analysis);

/* The program's first top or argtop, or NULL. */
const struct ir_node *find_top(const struct ir_program *program);

/* Whether the node divides a whole row by one value that comes of a reduction. */
bool shares_divisor(const struct ir_node *node, const struct row_analysis *analysis);

/* Whether its kernel reads a table of segments. An element-wise problem that does runs on device/take.cu. */
bool has_segments(const struct problem *problem);

void write_row_program(const struct writer *writer);
