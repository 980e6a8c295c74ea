/* Checks a program that reduces or takes. Its outputs differ in shape, so each is walked in an order of its
 * own, which starts with the ends and spreads over the rest. They take turns until the effort is spent. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/reference/elements.h"
#include "kernels/reference/lazy.h"
#include "proto/arithmetic.h"

enum { TURN_COLUMNS = 64 };

/* Goes through `size` indices, each once. */
struct order {
    int64_t size, step;
};

struct output {
    const struct ir_node *store;
    const jm_tensor *tensor;
    struct order lines, columns; /* lines are rows, counted through all the batches */
    int64_t turns;
};

struct walk {
    struct lazy lazy;
    struct choice choices[IR_MAX_TOP];
    struct output outputs[JOB_OPERANDS];
    int output_count;
};

static int64_t common_divisor(int64_t x, int64_t y) {
    return y ? common_divisor(y, x % y) : x;
}

/* Steps of the golden ratio spread any number of indices evenly. */
static struct order order_of(int64_t size) {
    struct order order = {size, (int64_t)((double)size * 0.618)};
    while (size > 1 && common_divisor(order.step, size - 1) != 1)
        order.step++;
    return order;
}

static int64_t index_in(struct order order, int64_t count) {
    return count == 0 ? order.size - 1 : (int64_t)((__int128)(count - 1) * order.step % (order.size - 1));
}

/* An output may lack batch axes that the job has. */
static void enter_batch_of(struct checker *checker, const jm_tensor *tensor, int64_t own) {
    int64_t batch = 0, stride = 1;
    for (int axis = JOB_ROWS - 1; own > 0; axis--) {
        batch += own % tensor_size(tensor, axis) * stride;
        own /= tensor_size(tensor, axis);
        stride *= checker->batch_sizes[axis];
    }
    if (batch != checker->batch)
        checker_enter_batch(checker, batch);
}

/* Whether an output holds the positions that a reduction chose, with none of them rounded. */
static bool holds_choices(const struct lazy *lazy, const struct output *output) {
    int id = output->store->arguments[0];
    if (!ir_gives_index(&lazy->nodes[id]))
        return false;
    jm_type type = type_part(output->tensor->type);
    long double last = lazy->shapes[id].length - 1;
    return element_rounded(type, last) == last &&
           (last == 0 || element_rounded(type, last - 1) == last - 1) &&
           !type_is_complex(output->tensor->type);
}

/* Judges the k positions that are stored from here on. Near ties have several right answers. */
static void check_choices(struct walk *walk, const struct ir_node *store, struct position at) {
    struct checker *checker = walk->lazy.checker;
    int id = store->arguments[0], wrong = -1;
    const struct ir_node *node = &walk->lazy.nodes[id];
    char why[64] = "there is no such position";
    for (int place = 0; place < node->k && wrong < 0; place++) {
        long double found = checker_output(checker, store, at.row, at.col + place, 0);
        if (found >= 0 && found < walk->lazy.shapes[id].length && found == rintl(found))
            walk->choices[place] = (struct choice){
                lazy_value(&walk->lazy, node->arguments[0], along(node, at, (int64_t)found)).re,
                (int64_t)found, place};
        else
            wrong = place;
    }
    int64_t rival = 0;
    if (wrong < 0 && (wrong = ranking_judge(lazy_ranking(&walk->lazy, id, at), walk->choices, &rival)) >= 0) {
        bool is_twice = rival == checker_output(checker, store, at.row, at.col + wrong, 0);
        snprintf(why, sizeof why, "%" PRId64 " %s", rival,
                 is_twice ? "was chosen already" : "should come before it");
    }
    for (int place = 0; place < node->k; place++)
        checker_record(checker,
                       place == wrong ? checker_blame(checker, store, at.row, at.col + place, 0, why) : 0);
}

static void check_element(struct walk *walk, const struct output *output, struct position at) {
    struct checker *checker = walk->lazy.checker;
    walk->lazy.spent += NODE_EFFORT;
    if (holds_choices(&walk->lazy, output)) {
        check_choices(walk, output->store, at);
        return;
    }
    struct box value = lazy_value(&walk->lazy, output->store->arguments[0], at);
    checker_record(checker, checker_compare(checker, output->store, at.row, at.col, &value));
}

static bool has_effort_left(const struct walk *walk) {
    return walk->lazy.spent < walk->lazy.checker->effort;
}

static bool is_top(const struct walk *walk, const struct output *output) {
    return ir_is_top(&walk->lazy.nodes[output->store->arguments[0]]);
}

/* A turn is some columns of one row, or a top's whole row. */
static void take_turn(struct walk *walk, const struct output *output, int64_t turn) {
    int64_t rows = tensor_size(output->tensor, JOB_ROWS),
            line = index_in(output->lines, turn % output->lines.size);
    int64_t first = turn / output->lines.size * TURN_COLUMNS,
            end = MIN(first + TURN_COLUMNS, output->columns.size);
    enter_batch_of(walk->lazy.checker, output->tensor, line / rows);
    if (is_top(walk, output)) {
        for (int64_t col = 0; col < (holds_choices(&walk->lazy, output) ? 1 : output->columns.size); col++)
            check_element(walk, output, (struct position){line % rows, col});
        return;
    }
    for (int64_t count = first; count < end && (count == first || has_effort_left(walk)); count++)
        check_element(walk, output, (struct position){line % rows, index_in(output->columns, count)});
}

static void add_output(struct walk *walk, int id) {
    struct checker *checker = walk->lazy.checker;
    const struct ir_node *store = &walk->lazy.nodes[id];
    const jm_tensor *tensor = &checker->job->operands[store->index].tensor;
    int64_t count = (int64_t)tensor_count(tensor), columns = tensor_size(tensor, JOB_COLUMNS);
    checker->result.positions += count;
    if (count == 0)
        return;
    if (lazy_first_effort(&walk->lazy, id) > fmax(checker->effort, CHECK_MOST_EFFORT)) {
        checker->result.left_out |= 1U << store->index;
        return;
    }
    struct output *output = &walk->outputs[walk->output_count++];
    *output = (struct output){store, tensor, order_of(count / columns), order_of(columns), count / columns};
    output->turns *= is_top(walk, output) ? 1 : divide_up(columns, TURN_COLUMNS);
}

static void walk_outputs(struct walk *walk) {
    struct checker *checker = walk->lazy.checker;
    for (int id = 0; id < (int)checker->compiled.program->node_count; id++)
        if (walk->lazy.nodes[id].op == IR_STORE)
            add_output(walk, id);
    checker_enter_batch(checker, 0);
    for (int64_t turn = 0, taken = 1; taken && (turn == 0 || has_effort_left(walk)); turn++) {
        taken = 0;
        for (const struct output *output = walk->outputs; output < walk->outputs + walk->output_count;
             output++)
            if (turn < output->turns) {
                take_turn(walk, output, turn);
                taken++;
            }
    }
}

jm_status check_reduced(struct checker *checker) {
    struct walk *walk = malloc(sizeof *walk);
    if (!walk)
        return FAIL_NO_MEMORY(checker->failure);
    walk->output_count = 0;
    jm_status status = lazy_open(&walk->lazy, checker);
    if (!status)
        walk_outputs(walk);
    lazy_close(&walk->lazy);
    free(walk);
    return status;
}
