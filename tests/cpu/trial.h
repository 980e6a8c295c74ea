/* Runs a step with reductions or tables on the loop nest itself, with no daemon and no planner. */
#pragma once

#include "kernels/cpu/driver.h"

/* A dense matrix. One with a single row or column is broadcast. */
struct matrix {
    const char *name; /* NULL for a product's a and b, which come first */
    jm_type type;
    int64_t rows, columns;
    bool is_column_major;
    void *data;
};

struct trial {
    const char *program;
    struct engine engine;
    unsigned features;
    int64_t m, n, k;
    int64_t part_width; /* 0: the nest's own choice, or n for a chain */
    int threads;        /* to plan for; 0 means 1 */
    bool pauses;        /* as often as it can */
    struct matrix matrices[6];
};

struct report {
    bool met_bad_index;
    int64_t pauses;
    char reason[256];
};

/* Those that this CPU can run, the widest first, and then one with no isa. Each has its f32 micro-kernel. */
const struct engine *vector_engines(void);

/* Zeroed. */
struct matrix matrix_new(const char *name, jm_type type, int64_t rows, int64_t columns, bool is_column_major);

static inline int64_t place_in(const struct matrix *matrix, int64_t row, int64_t column) {
    return matrix->is_column_major ? column * matrix->rows + row : row * matrix->columns + column;
}

#define AT(type, matrix, row, column) (((type *)(matrix).data)[place_in(&(matrix), row, column)])

/* An output is reduced if it is narrower than n, or the trial's features are REDUCE. Free the program. */
struct problem problem_of(const struct trial *trial);

void run_items(const struct work *work, const struct schedule *schedule, bool pauses, struct report *report);
struct report run_trial(const struct trial *trial);
void free_trial(struct trial *trial);
