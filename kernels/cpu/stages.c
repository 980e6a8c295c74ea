#include "kernels/cpu/stages.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/values.h"

/* Beyond this, values that vary would leave the cache, and are computed again instead. */
enum { MOST_HELD_BYTES = MIB };

/* A top's list is long enough that cuts are rare. */
static int room_of(const struct ir_node *reduce) {
    return ir_is_top(reduce) ? (int)round_up(MAX(2 * reduce->k, reduce->k + 32), VECTOR_GRAIN) : 1;
}

static enum fold_kind kind_of(const struct ir_node *reduce) {
    return reduce->reduction == REDUCE_SUM ? FOLD_SUM : ir_is_top(reduce) ? FOLD_TOP : FOLD_BEST;
}

struct outline outline_of(const struct problem *problem) {
    const struct ir_program *program = problem->program;
    struct outline outline = {0};
    uint16_t levels[IR_MAX_NODES] = {0};
    for (uint32_t i = 0; i < program->node_count; i++) {
        const struct ir_node *node = &program->nodes[i];
        for (int j = 0; j < node->argument_count; j++)
            levels[i] = MAX(levels[i], levels[node->arguments[j]]);
        levels[i] += (node->op == IR_REDUCE) + (node->reduction == REDUCE_LOGSUMEXP);
        bool sweeps = node->op == IR_STORE && !slot_is_reduced(problem, node->index);
        outline.stage_count = MAX(outline.stage_count, levels[i] + sweeps);
        if (ir_is_top(node)) { /* a top and its argtop share one fold */
            outline.has_top = true;
            outline.row_bytes = room_of(node) * (2 * type_size(program->nodes[node->arguments[0]].type) + 8);
            outline.ending_cycles = 200 + node->k * (20 + 8 * log2(node->k));
        } else if (node->op == IR_REDUCE) {
            outline.row_bytes += node->reduction <= REDUCE_LOGSUMEXP ? 2 * 8 * SUM_LANES : 3 * 8;
            outline.ending_cycles += 10;
        }
    }
    return outline;
}

struct splitter {
    const struct isa *isa;
    const struct problem *problem;
    struct stages *stages;
    struct values *values;
    int fold_count;
    struct ir_node folded[MAX_FOLDS];   /* each fold's reduction, with the arguments of its arg form */
    struct listing *listing;            /* the one being written */
    uint16_t copies[MAX_LISTING_NODES]; /* 1 + a value's place in it, or 0 */
};

/* An array with `bytes` for each row, and a vector to spare. */
static ptrdiff_t reserve(struct stages *stages, int64_t bytes) {
    size_t offset = stages->state_bytes;
    stages->state_bytes += round_up(bytes * stages->held_rows, CACHE_LINE) + CACHE_LINE;
    return (ptrdiff_t)offset;
}

static struct fold new_fold(struct stages *stages, const struct ir_node *reduce, jm_type type) {
    struct fold fold = {kind_of(reduce), type, stages->is_across, .k = reduce->k, .room = room_of(reduce)};
    int64_t size = type_size(type);
    fold.values = reserve(stages, fold.room * size);
    if (fold.kind == FOLD_SUM) {
        fold.lanes = reserve(stages, 8 * SUM_LANES);
        fold.errors = type == JM_F64 ? reserve(stages, 8 * SUM_LANES) : fold.lanes;
        return fold;
    }
    fold.seeks_least = reduce->reduction == REDUCE_MIN || reduce->reduction == REDUCE_ARGMIN;
    fold.keys = reserve(stages, fold.room * size);
    fold.indices = reserve(stages, fold.room * (int64_t)sizeof(int64_t));
    fold.bars = fold.kind == FOLD_TOP ? reserve(stages, size) : 0;
    fold.counts = fold.kind == FOLD_TOP ? reserve(stages, sizeof(int)) : 0;
    return fold;
}

/* Whether one is the arg form of the other. */
static bool are_twins(const struct ir_node *x, const struct ir_node *y) {
    return abs(x->reduction - y->reduction) == REDUCE_ARGMAX - REDUCE_MAX && x->k == y->k &&
           MIN(x->reduction, y->reduction) >= REDUCE_MAX && x->arguments[0] == y->arguments[0];
}

static void give_fold(struct splitter *splitter, struct value *value) {
    const struct ir_node *reduce = &value->node;
    int index = 0;
    while (index < splitter->fold_count && !are_twins(&splitter->folded[index], reduce))
        index++;
    struct fold *fold = &splitter->stages->folds[index];
    bool is_new = index == splitter->fold_count;
    if (is_new)
        *fold = new_fold(splitter->stages, reduce, splitter->values->list[reduce->arguments[0]].node.type);
    splitter->fold_count += is_new;
    if (is_new || ir_gives_index(reduce))
        splitter->folded[index] = *reduce;
    fold->gives_index |= ir_gives_index(reduce);
    int size = type_size(reduce->type);
    value->place = (struct held){ir_gives_index(reduce) ? fold->indices : fold->values,
                                 (ptrdiff_t)fold->room * size, fold->kind == FOLD_TOP ? size : 0};
}

static void give_place(struct splitter *splitter, struct value *value) {
    struct stages *stages = splitter->stages;
    ptrdiff_t size = type_size(value->node.type);
    ptrdiff_t row = value->varies ? size * MIN(splitter->problem->n, splitter->problem->part_width) : size;
    value->place = (struct held){reserve(stages, row), row, value->varies ? size : 0};
    if (value->varies && stages->is_across)
        value->place = (struct held){value->place.offset, size, size * stages->held_rows};
}

static uint16_t list_line(struct listing *listing, struct line line) {
    listing->lines[listing->count] = line;
    return (uint16_t)listing->count++;
}

static void list_holding(struct listing *listing, const struct value *value, uint16_t copy) {
    struct ir_node store = {IR_STORE, value->node.type, SLOT_HELD, .arguments = {copy}, .argument_count = 1};
    list_line(listing, (struct line){store, .held = value->place});
}

static uint16_t list_value(struct splitter *splitter, int index, int time);

static struct ir_node with_arguments(struct splitter *splitter, struct ir_node node, int time) {
    for (int j = 0; j < node.argument_count; j++)
        node.arguments[j] = list_value(splitter, node.arguments[j], time);
    return node;
}

/* Times count the sweeps and endings alike: sweep s is at 2s, and its ending at 2s + 1. */
static int time_of(const struct value *value) {
    return value->node.op == IR_REDUCE || value->varies ? 2 * value->first : 2 * value->level - 1;
}

/* Lists what it takes to have the value at this time: a load if it was held earlier. */
static uint16_t list_value(struct splitter *splitter, int index, int time) {
    const struct value *value = &splitter->values->list[index];
    if (splitter->copies[index])
        return splitter->copies[index] - 1;
    bool is_loaded = value->is_held && time_of(value) < time;
    struct line line = {{IR_LOAD, value->node.type, .index = SLOT_HELD}, .held = value->place};
    if (!is_loaded)
        line.node = with_arguments(splitter, value->node, time);
    uint16_t copy = list_line(splitter->listing, line);
    splitter->copies[index] = copy + 1;
    if (value->is_held && !is_loaded)
        list_holding(splitter->listing, value, copy);
    return copy;
}

/* An output may be an input, so every load comes before the first store. */
static void list_stores(struct splitter *splitter, bool of_sweep, int time) {
    const struct values *values = splitter->values;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < values->count; i++) {
            const struct value *value = &values->list[i];
            if (value->node.op == IR_STORE && value->varies == of_sweep)
                list_value(splitter, round ? i : value->node.arguments[0], time);
        }
    }
}

static void list_sweep(struct splitter *splitter, int index) {
    struct stage *stage = &splitter->stages->list[index];
    struct values *values = splitter->values;
    stage->first_fold = splitter->fold_count;
    for (struct value *value = values->list; value < values->list + values->count; value++) {
        if (value->node.op == IR_REDUCE && value->first == index)
            give_fold(splitter, value);
    }
    stage->fold_count = splitter->fold_count - stage->first_fold;
    for (int i = stage->first_fold; i < splitter->fold_count; i++) {
        struct ir_node reduce = with_arguments(splitter, splitter->folded[i], 2 * index);
        list_line(splitter->listing, (struct line){reduce, .fold = &splitter->stages->folds[i]});
    }
    if (index == values->stage_count - 1)
        list_stores(splitter, true, 2 * index);
}

static void list_ending(struct splitter *splitter, int index) {
    const struct values *values = splitter->values;
    for (int i = 0; i < values->count; i++) {
        if (values->list[i].is_held && time_of(&values->list[i]) == 2 * index + 1)
            list_value(splitter, i, 2 * index + 1);
    }
    if (index == values->stage_count - 1)
        list_stores(splitter, false, 2 * index + 1);
}

/* Returns false if out of memory. */
static bool compile(struct splitter *splitter, int index, bool is_sweep) {
    struct stage *stage = &splitter->stages->list[index];
    struct interpreter **result = is_sweep ? &stage->sweep : &stage->ending;
    memset(splitter->copies, 0, splitter->values->count * sizeof *splitter->copies);
    splitter->listing->count = 0;
    (is_sweep ? list_sweep : list_ending)(splitter, index);
    if (splitter->listing->count)
        *result = interpreter_of_listing(splitter->isa, splitter->problem, splitter->listing,
                                         is_sweep && splitter->stages->is_across);
    return *result || !splitter->listing->count;
}

static bool split(struct splitter *splitter) {
    struct values *values = splitter->values;
    for (struct value *value = values->list; value < values->list + values->count; value++) {
        if (value->is_held && value->node.op != IR_REDUCE)
            give_place(splitter, value);
    }
    splitter->stages->count = values->stage_count;
    for (int index = 0; index < values->stage_count; index++) {
        if (!compile(splitter, index, true) || !compile(splitter, index, false))
            return false;
    }
    return true;
}

struct stages *stages_new(const struct isa *isa, const struct problem *problem, int held_rows,
                          bool is_across) {
    struct splitter splitter = {.isa = isa, .problem = problem};
    int64_t width = MIN(problem->n, problem->part_width);
    splitter.values = values_of(problem, (int)(MOST_HELD_BYTES / 8 / width / held_rows));
    splitter.listing = splitter.values ? listing_new(2 * splitter.values->count) : NULL;
    splitter.stages =
        calloc(1, sizeof *splitter.stages + 2 * problem->program->reduction_count * sizeof(struct fold));
    if (splitter.stages)
        *splitter.stages = (struct stages){.held_rows = held_rows, .is_across = is_across};
    bool is_done = splitter.stages && splitter.listing && split(&splitter);
    free(splitter.values);
    free(splitter.listing);
    if (is_done)
        return splitter.stages;
    stages_free(splitter.stages);
    return NULL;
}

void stages_free(struct stages *stages) {
    for (int i = 0; stages && i < stages->count; i++) {
        free(stages->list[i].sweep);
        free(stages->list[i].ending);
    }
    free(stages);
}

size_t stages_bytes(const struct stages *stages) {
    size_t bytes = malloc_usable_size((void *)stages);
    for (int i = 0; stages && i < stages->count; i++)
        bytes += malloc_usable_size(stages->list[i].sweep) + malloc_usable_size(stages->list[i].ending);
    return bytes;
}
