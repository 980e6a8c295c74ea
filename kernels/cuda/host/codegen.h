/* From a lowered program to the `struct Program` that device/epilogue.cuh describes, or, if it reduces or
 * takes, to device/row_program.cuh's. Only numbers from the IR reach the text: no name or literal that a
 * client wrote. */
#pragma once

#include "kernels/cuda/host/family.h"
#include "kernels/cuda/host/writer.h"

/* `transposed`: the problem's rows are the program's columns. */
jm_status generate_program(const struct problem *problem, bool transposed, struct generated *generated,
                           struct failure *failure);

/* Roughly, the instruction slots that one element takes, at one node and in all. */
int node_slots(const struct ir_node *node, const struct gpu *gpu);
double program_cycles(const struct ir_program *program, const struct gpu *gpu);
