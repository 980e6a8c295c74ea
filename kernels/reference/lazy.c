#include "kernels/reference/lazy.h"

#include <stdlib.h>

#include "kernels/reference/total.h"
#include "proto/arithmetic.h"

enum {
    MOST_RESULTS = 1 << 21, /* that a reduction remembers */
    MOST_SUMS = 1 << 17,    /* that acc does; other nodes remember one value */
    MOST_ROWS_TAKEN = 1024, /* by an index that rounding leaves open; past that, any value will do */
    READ_EFFORT = 2         /* of a lone line's sum, against one in a full block */
};

struct key {
    int64_t batch; /* from 1, so that zeros match nothing */
    struct position at;
};

struct remembered {
    struct key key;
    struct box value;
};

struct node_memory {
    struct remembered *values;
    uint64_t capacity;
    struct ranking ranking;
    struct key ranked; /* the line that the ranking holds */
};

static bool ranks(const struct ir_node *node) {
    return node->op == IR_REDUCE && node->reduction >= REDUCE_MAX;
}

static bool wants_least(const struct ir_node *node) {
    return node->reduction == REDUCE_MIN || node->reduction == REDUCE_ARGMIN;
}

static bool open_memory(struct lazy *lazy, int id) {
    const struct ir_node *node = &lazy->nodes[id];
    struct node_memory *memory = &lazy->memories[id];
    double count = 1;
    for (int axis = 0; (node->op == IR_REDUCE || node->op == IR_ACC) && axis < JM_MAX_RANK; axis++)
        count *= (double)(axis < JOB_ROWS ? lazy->checker->batch_sizes[axis] : lazy->shapes[id].sizes[axis]);
    memory->capacity = (uint64_t)fmax(1, fmin(count, node->op == IR_ACC ? MOST_SUMS : MOST_RESULTS));
    memory->values = calloc(memory->capacity, sizeof *memory->values);
    return memory->values && (!ranks(node) || ranking_open(&memory->ranking, node->k, wants_least(node)));
}

jm_status lazy_open(struct lazy *lazy, struct checker *checker) {
    struct job_program program = {.ir = checker->compiled.program};
    *lazy = (struct lazy){checker, program.ir->nodes, .loop_axis = -1};
    for (int i = 0; i < JOB_OPERANDS; i++)
        program.operand_slots[i] = (int8_t)i;
    jm_status status = job_value_shapes(checker->job, &program, &lazy->shapes, checker->failure);
    if (status)
        return status;
    bool is_complete = (lazy->memories = calloc(program.ir->node_count, sizeof *lazy->memories)) != NULL;
    for (int id = 0; is_complete && id < (int)program.ir->node_count; id++)
        is_complete = open_memory(lazy, id);
    return is_complete ? JM_OK : FAIL_NO_MEMORY(checker->failure);
}

void lazy_close(struct lazy *lazy) {
    for (uint32_t id = 0; lazy->memories && id < lazy->checker->compiled.program->node_count; id++) {
        free(lazy->memories[id].values);
        ranking_close(&lazy->memories[id].ranking);
    }
    free(lazy->memories);
    free(lazy->shapes);
}

/* This is where values broadcast. */
static struct key key_of(const struct lazy *lazy, int id, struct position at) {
    const int64_t *sizes = lazy->shapes[id].sizes;
    return (struct key){lazy->checker->batch + 1,
                        {sizes[JOB_ROWS] == 1 ? 0 : at.row, sizes[JOB_COLUMNS] == 1 ? 0 : at.col}};
}

static bool is_same(struct key one, struct key other) {
    return one.batch == other.batch && one.at.row == other.at.row && one.at.col == other.at.col;
}

static struct remembered *slot_of(const struct lazy *lazy, int id, struct key key) {
    const struct node_memory *memory = &lazy->memories[id];
    if (memory->capacity == 1)
        return memory->values;
    const int64_t *sizes = lazy->shapes[id].sizes;
    uint64_t index = ((uint64_t)key.batch * sizes[JOB_ROWS] + key.at.row) * sizes[JOB_COLUMNS] + key.at.col;
    return &memory->values[index % memory->capacity];
}

static struct lines lines_from(int64_t first, int64_t size, bool looks_ahead) {
    struct lines lines = {.count = looks_ahead ? (int)MIN(size - first, BLOCK) : 1};
    for (int i = 0; i < lines.count; i++)
        lines.indices[i] = first + i;
    return lines;
}

/* The sums that a reduction will want next are worked out too, as they share a line of a factor. */
static struct box sum_at(struct lazy *lazy, int id, struct position at) {
    const int64_t *sizes = lazy->shapes[id].sizes;
    struct lines rows = lines_from(at.row, sizes[JOB_ROWS], lazy->loop_axis == ALONG_COLUMN),
                 cols = lines_from(at.col, sizes[JOB_COLUMNS], lazy->loop_axis == ALONG_ROW);
    checker_multiply(lazy->checker, &rows, &cols);
    lazy->spent += READ_EFFORT * checker_sum_effort(lazy->checker) * rows.count * cols.count;
    for (int i = 0; i < rows.count; i++)
        for (int j = 0; j < cols.count; j++) {
            struct key key = key_of(lazy, id, (struct position){at.row + i, at.col + j});
            *slot_of(lazy, id, key) =
                (struct remembered){key, checker_sum(lazy->checker, &lazy->nodes[id], i, j)};
        }
    return checker_sum(lazy->checker, &lazy->nodes[id], 0, 0);
}

static struct box taken_at(struct lazy *lazy, const struct ir_node *node, struct position at) {
    struct checker *checker = lazy->checker;
    const jm_operand *table = &checker->job->operands[node->index];
    int64_t rows = tensor_size(&table->tensor, JOB_ROWS);
    struct range index = lazy_value(lazy, node->arguments[0], at).re;
    int64_t first = MAX((int64_t)index.low, -rows), last = MIN((int64_t)index.high, rows - 1);
    if (first > last && checker->result.wrong++ == 0)
        failure_set(checker->failure, JM_ERROR_SYSTEM, "%s has no row %.0Lf, so the job should have failed",
                    table->name, index.low);
    if (first > last || last - first >= MOST_ROWS_TAKEN) {
        struct range any = range_rounded(ANY_RANGE, type_part(node->type));
        return (struct box){any, any};
    }
    struct box value = {EMPTY_RANGE, EMPTY_RANGE};
    for (int64_t row = first; row <= last; row++, lazy->spent += NODE_EFFORT) {
        struct box element = checker_input(checker, node, row < 0 ? row + rows : row, at.col);
        value = (struct box){range_union(value.re, element.re), range_union(value.im, element.im)};
    }
    return value;
}

static struct box element_of(struct lazy *lazy, const struct ir_node *reduction, struct position at,
                             int64_t index) {
    int outer = lazy->loop_axis;
    lazy->loop_axis = reduction->axis;
    struct box element = lazy_value(lazy, reduction->arguments[0], along(reduction, at, index));
    lazy->loop_axis = outer;
    lazy->spent += NODE_EFFORT;
    return element;
}

static struct box total_at(struct lazy *lazy, int id, struct position at) {
    const struct ir_node *node = &lazy->nodes[id];
    struct total re = total_start(node->reduction, type_part(node->type)), im = re;
    for (int64_t index = 0; index < lazy->shapes[id].length; index++) {
        struct box term = element_of(lazy, node, at, index);
        total_add(&re, term.re);
        if (type_is_complex(node->type))
            total_add(&im, term.im);
    }
    return (struct box){total_result(&re), total_result(&im)};
}

/* A top and its argtop, or a max and its argmax, share the ranking of the first of them. */
static int first_twin(const struct lazy *lazy, int id) {
    const struct ir_node *node = &lazy->nodes[id], *twin = &lazy->nodes[node->arguments[0]];
    while (!ranks(twin) || twin->arguments[0] != node->arguments[0] || twin->axis != node->axis ||
           twin->k != node->k || wants_least(twin) != wants_least(node))
        twin++;
    return (int)(twin - lazy->nodes);
}

const struct ranking *lazy_ranking(struct lazy *lazy, int id, struct position at) {
    const struct ir_node *node = &lazy->nodes[id];
    struct node_memory *memory = &lazy->memories[first_twin(lazy, id)];
    struct key line = key_of(lazy, id, along(node, at, 0));
    if (is_same(memory->ranked, line))
        return &memory->ranking;
    ranking_start(&memory->ranking);
    for (int64_t index = 0; index < lazy->shapes[id].length; index++)
        ranking_add(&memory->ranking, element_of(lazy, node, line.at, index).re);
    ranking_finish(&memory->ranking);
    memory->ranked = line;
    return &memory->ranking;
}

static struct box ranked_at(struct lazy *lazy, int id, struct position at) {
    const struct ir_node *node = &lazy->nodes[id];
    const struct ranking *ranking = lazy_ranking(lazy, id, at);
    int place = ir_is_top(node) ? (int)at.col : 0;
    struct range range =
        ir_gives_index(node) ? ranking_position(ranking, place) : ranking_value(ranking, place);
    bool has_zero = type_is_real(node->type) && (range.low == 0 || range.high == 0); /* of either sign */
    return (struct box){.re = has_zero ? range_union(range, ZERO_RANGE) : range};
}

static struct box computed_at(struct lazy *lazy, const struct ir_node *node, struct position at) {
    struct box arguments[3];
    for (int i = 0; i < node->argument_count; i++)
        arguments[i] = lazy_value(lazy, node->arguments[i], at);
    for (int i = 0; i < node->argument_count; i++)
        lazy->checker->values[node->arguments[i]] = arguments[i];
    return evaluate(lazy->checker->compiled.program, node, lazy->checker->values);
}

static struct box work_out(struct lazy *lazy, int id, struct position at) {
    const struct ir_node *node = &lazy->nodes[id];
    switch (node->op) {
    case IR_ACC:
        return sum_at(lazy, id, at);
    case IR_TAKE:
        return taken_at(lazy, node, at);
    case IR_REDUCE:
        return ranks(node) ? ranked_at(lazy, id, at) : total_at(lazy, id, at);
    default:
        return node->argument_count ? computed_at(lazy, node, at)
                                    : checker_source(lazy->checker, node, at.row, at.col);
    }
}

struct box lazy_value(struct lazy *lazy, int id, struct position at) {
    struct key key = key_of(lazy, id, at);
    struct remembered *slot = slot_of(lazy, id, key);
    if (!is_same(slot->key, key)) {
        struct box value = work_out(lazy, id, key.at);
        *slot = (struct remembered){key, value};
        lazy->spent += NODE_EFFORT;
    }
    return slot->value;
}

double lazy_first_effort(const struct lazy *lazy, int id) {
    struct position wanted[IR_MAX_NODES] = {0}; /* how many rows and columns of each node */
    wanted[id] = (struct position){1, 1};
    double effort = 0;
    for (; id >= 0; id--) {
        const struct ir_node *node = &lazy->nodes[id];
        const struct value_shape *shape = &lazy->shapes[id];
        struct position own = {shape->sizes[JOB_ROWS] == 1 ? MIN(wanted[id].row, 1) : wanted[id].row,
                               shape->sizes[JOB_COLUMNS] == 1 ? MIN(wanted[id].col, 1) : wanted[id].col};
        bool is_reused = own.row < wanted[id].row || own.col < wanted[id].col;
        if (node->op == IR_REDUCE && is_reused && MAX(own.row, own.col) > MOST_RESULTS)
            return INFINITY; /* it would be forgotten, and worked out again and again */
        if (node->op == IR_REDUCE && own.row && own.col)
            own = along(node, own, shape->length);
        double each =
            NODE_EFFORT + (node->op == IR_ACC ? READ_EFFORT * checker_sum_effort(lazy->checker) : 0);
        effort += (double)own.row * (double)own.col * each;
        for (int i = 0; i < node->argument_count; i++) {
            struct position *argument = &wanted[node->arguments[i]];
            *argument = (struct position){MAX(argument->row, own.row), MAX(argument->col, own.col)};
        }
    }
    return effort;
}
