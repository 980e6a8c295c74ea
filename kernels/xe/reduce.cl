/* A reduction's second launch. The first ran the program on each element, and kept each reduction's argument.
 * Here one work-item goes through each part of a row; for a top, one finds the rank of each element. */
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

/* How many elements come before this one, up to `limit`. */
INLINE int rank_of(private const struct part *part, int position, int limit) {
    value x = value_at(part, position);
    int rank = 0;
    for (int i = position + 1; i < part->count && rank < limit; i++)
        rank += beats(part->type, value_at(part, i), x, false);
    for (int i = position - 1; i >= 0 && rank < limit; i--)
        rank += !beats(part->type, x, value_at(part, i), false);
    return rank;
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

kernel __attribute__((reqd_work_group_size(XE_APPLY_ITEMS, 1, 1))) void run(launch_pointer launch) {
    uint width = launch->part_width, step = launch->is_top ? 1 : width;
    uint per_row = (launch->cols + step - 1) / step, line = get_global_id(0) / per_row;
    if (line >= launch->batches * launch->rows)
        return;
    uint col = (get_global_id(0) - line * per_row) * step, position = col % width;
    struct element start, result;
    move_to(launch, &start, line * launch->cols + col - position);
    move_to(launch, &result, line * launch->cols);

    int rank = launch->is_top ? -1 : 0; /* tops share their argument, so it is found once */
    for (int node = 0; node < launch->node_count; node++) {
        ulong code = nodes_of(launch)[node].code;
        if (FIELD(code, OP, TYPE) != XE_STORE_RESULT)
            continue;
        ulong reduction = nodes_of(launch)[FIELD(code, X, Y)].code;
        if (rank < 0) {
            struct part part = part_from(launch, &start, reduction);
            rank = rank_of(&part, position, launch->part_results);
        }
        if (rank == launch->part_results)
            return;
        int element = FIELD(code, ELEMENT, SLOT);
        result.col = col / width * launch->part_results + rank;
        store(launch, FIELD(code, SLOT, PART), &result, element, FIELD(code, PART, X),
              narrow(result_of(launch, &start, reduction, position), FIELD(code, TYPE, ELEMENT), element));
    }
}
