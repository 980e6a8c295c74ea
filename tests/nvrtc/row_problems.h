/* Problems that reduce or take, as the planner would hand them to a kernel. */
#pragma once

#include "kernels/problem.h"

/* A program may use acc; x and y, which are m x n; g and h, 1 x n; table; ids, m x 1; and the reduced r and
 * i. */
struct row_problem {
    const char *kernel, *text;
    jm_type type; /* of all but ids and i */
    int64_t n;
    bool by_columns, in_graph;
};

extern const struct row_problem row_problems[];
extern const int row_problem_count;

/* Leaves part_width 0 unless it is a chain. Exits on a failure. The caller frees problem->program. */
void build_row_problem(const struct row_problem *given, struct problem *problem);
