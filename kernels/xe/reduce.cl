/* A reduction's second launch. The first ran the program on each element, and kept each reduction's argument.
 * Here one work-item goes through each part of a row; for a top, one group sorts it. */
#include "kernels/xe/node.cl"

/* The kept arguments of one reduction, in one part of a row. */
struct part {
    global const value *values;
    int stride, count, type;
};

INLINE value value_at(private const struct part *part, int i) {
    return part->values[i * part->stride];
}

INLINE bool is_nan(int type, value x) {
    return operate(IR_NOT_EQUAL, type, x, x, 0);
}

/* NaN beats every number, whichever end is sought. */
INLINE bool beats(int type, value x, value y, bool seeks_least) {
    return !is_nan(type, y) &&
           (is_nan(type, x) || operate(IR_LESS, type, seeks_least ? x : y, seeks_least ? y : x, 0));
}

INLINE int winner(private const struct part *part, bool seeks_least) {
    int best = 0;
    for (int i = 1; i < part->count; i++)
        best = beats(part->type, value_at(part, i), value_at(part, best), seeks_least) ? i : best;
    return best;
}

INLINE value sum(private const struct part *part) {
    value total = value_at(part, 0);
    for (int i = 1; i < part->count; i++)
        total = operate(IR_ADD, part->type, total, value_at(part, i), 0);
    return total;
}

INLINE value log_sum_exp(private const struct part *part) {
    int type = part->type;
    value greatest = value_at(part, winner(part, false)), total = 0;
    if (is_nan(type, operate(IR_SUBTRACT, type, greatest, greatest, 0)))
        return greatest; /* an infinity or NaN */
    for (int i = 0; i < part->count; i++) {
        value shifted = operate(IR_SUBTRACT, type, value_at(part, i), greatest, 0);
        total = operate(IR_ADD, type, total, operate(IR_EXP, type, shifted, 0, 0), 0);
    }
    return operate(IR_ADD, type, greatest, operate(IR_LOG, type, total, 0, 0), 0);
}

INLINE void put_in_order(private const struct part *part, local ushort *order, int low, int high) {
    int first = order[low], second = order[high];
    value x = value_at(part, first), y = value_at(part, second);
    if (first < second ? beats(part->type, y, x, false) : !beats(part->type, x, y, false)) {
        order[low] = second;
        order[high] = first;
    }
}

/* The group sorts the part's positions, greatest value first. This is the bitonic network whose comparisons
 * all point one way, so those that reach past the end can be left out. */
INLINE void sort(private const struct part *part, local ushort *order) {
    for (int i = get_local_id(0); i < part->count; i += XE_APPLY_ITEMS)
        order[i] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int run = 1; run < part->count; run *= 2) {
        for (int gap = run; gap > 0; gap /= 2) {
            for (int i = get_local_id(0); i < part->count; i += XE_APPLY_ITEMS) {
                int partner = i ^ (gap == run ? 2 * run - 1 : gap);
                if (i < partner && partner < part->count)
                    put_in_order(part, order, i, partner);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
}

INLINE struct part part_from(launch_pointer launch, private const struct element *start, ulong reduction) {
    int left = launch->cols - start->col;
    struct part part;
    part.values = kept_sum(launch, start) + FIELD(reduction, SLOT, PART);
    part.stride = launch->sum_parts;
    part.count = left < launch->part_width ? left : launch->part_width;
    part.type = FIELD(reduction, TYPE, ELEMENT);
    return part;
}

/* What an arg form reports for the element. */
INLINE value index_of(launch_pointer launch, private const struct element *at, ulong reduction) {
    if (!FIELD(reduction, HAS_INDEX, END))
        return launch->first_col + at->col;
    ulong index = nodes_of(launch)[FIELD(reduction, Y, Z)].code;
    return load(address_of(launch, FIELD(index, SLOT, PART), at), JM_S64, 0);
}

/* `position` is that of a top's element within the part that begins at `start`. */
INLINE value result_of(launch_pointer launch, private const struct element *start, ulong reduction,
                       int position) {
    struct part part = part_from(launch, start, reduction);
    int kind = FIELD(reduction, ELEMENT, SLOT);
    if (kind == REDUCE_SUM)
        return sum(&part);
    if (kind == REDUCE_LOGSUMEXP)
        return log_sum_exp(&part);
    if (!launch->is_top)
        position = winner(&part, kind == REDUCE_MIN || kind == REDUCE_ARGMIN);
    struct element at;
    at.batch = start->batch;
    at.row = start->row;
    at.col = start->col + position;
    return kind >= REDUCE_ARGMAX ? index_of(launch, &at, reduction) : value_at(&part, position);
}

/* Stores every reduction's result of this rank, for the part that begins at `start`. */
INLINE void store_results(launch_pointer launch, private const struct element *start, int rank,
                          int position) {
    struct element at;
    at.batch = start->batch;
    at.row = start->row;
    at.col = start->col / launch->part_width * launch->part_results + rank;
    for (int node = 0; node < launch->node_count; node++) {
        ulong code = nodes_of(launch)[node].code;
        if (FIELD(code, OP, TYPE) != XE_STORE_RESULT)
            continue;
        value result = result_of(launch, start, nodes_of(launch)[FIELD(code, X, Y)].code, position);
        int element = FIELD(code, ELEMENT, SLOT);
        store(launch, FIELD(code, SLOT, PART), &at, element, FIELD(code, PART, X),
              narrow(result, FIELD(code, TYPE, ELEMENT), element));
    }
}

kernel __attribute__((reqd_work_group_size(XE_APPLY_ITEMS, 1, 1))) void run(launch_pointer launch) {
    local ushort order[XE_WIDEST_PART];
    uint number = launch->is_top ? get_group_id(0) : get_global_id(0);
    uint parts = (launch->cols + launch->part_width - 1) / launch->part_width, line = number / parts;
    struct element start;
    move_to(launch, &start, line * launch->cols + (number - line * parts) * launch->part_width);
    if (!launch->is_top) {
        if (start.batch < launch->batches)
            store_results(launch, &start, 0, 0);
        return;
    }
    /* The tops share their argument, so any store leads to it. */
    ulong last_store = nodes_of(launch)[launch->node_count - 1].code;
    struct part part = part_from(launch, &start, nodes_of(launch)[FIELD(last_store, X, Y)].code);
    sort(&part, order);
    for (int rank = get_local_id(0); rank < part.count && rank < launch->part_results; rank += XE_APPLY_ITEMS)
        store_results(launch, &start, rank, order[rank]);
}
