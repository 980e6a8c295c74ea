/* One node of an apply program, on one element. */
#include "kernels/xe/operations.cl"

typedef constant struct xe_launch *launch_pointer;
typedef constant struct xe_view *view_pointer;

struct element {
    int batch, row, col;
    value sum[2];
    uint block_bits; /* what the program stored to the launch's block output */
};

#define FIELD(code, first, next) \
    (int)((code) >> XE_NODE_##first & ((1 << (XE_NODE_##next - XE_NODE_##first)) - 1))

INLINE constant struct xe_node *nodes_of(launch_pointer launch) {
    return (constant struct xe_node *)(launch + 1);
}

INLINE ulong corner_of(launch_pointer launch, int slot, int batch) {
    return ((constant ulong *)(nodes_of(launch) + launch->node_count))[batch * launch->operand_count + slot];
}

INLINE long offset_of(view_pointer view, int row, int col) {
    int group = row >> view->packed_shift;
    return group * view->row_stride + col * view->col_stride +
           (row - (group << view->packed_shift)) * view->size;
}

INLINE ulong address_of(launch_pointer launch, int slot, private const struct element *at) {
    return corner_of(launch, slot, at->batch) + offset_of(&launch->views[slot], at->row, at->col);
}

/* Elements are numbered through the slice in row-major order. */
INLINE uint element_count(launch_pointer launch) {
    return launch->batches * launch->rows * launch->cols;
}

INLINE void move_to(launch_pointer launch, private struct element *at, uint number) {
    uint line = number / launch->cols;
    at->col = number - line * launch->cols;
    at->batch = line / launch->rows;
    at->row = line - at->batch * launch->rows;
}

INLINE global value *kept_sum(launch_pointer launch, private const struct element *at) {
    long number = (at->batch * launch->rows + at->row) * launch->cols + at->col;
    return (global value *)launch->sums + number * launch->sum_parts;
}

INLINE void store(launch_pointer launch, int slot, private struct element *at, int type, int part,
                  ulong bits) {
#if BLOCK_IO
    if (slot == launch->block_output) {
        at->block_bits = (uint)bits;
        return;
    }
#endif
    write_bits(address_of(launch, slot, at) + part * bits_of(type) / 8, bits_of(type), bits);
}

INLINE value take(launch_pointer launch, int slot, private const struct element *at, long row, int type,
                  int part) {
    view_pointer view = &launch->views[slot];
    row += row < 0 ? view->table_rows : 0;
    if (row < 0 || row >= view->table_rows) {
        write_bits(launch->bad_index, 32, 1);
        return 0;
    }
    long group = row >> view->packed_shift;
    return load(corner_of(launch, slot, at->batch) + group * view->row_stride +
                    offset_of(view, row - (group << view->packed_shift), at->col),
                type, part);
}

/* x, y and z are the arguments' values. */
INLINE value run_node(launch_pointer launch, private struct element *at, int node, ulong code, value literal,
                      value x, value y, value z) {
    int op = FIELD(code, OP, TYPE), type = FIELD(code, TYPE, ELEMENT), element = FIELD(code, ELEMENT, SLOT);
    int slot = FIELD(code, SLOT, PART), part = FIELD(code, PART, X);
    switch (op) {
    case IR_CONSTANT:
        return literal;
    case IR_SCALAR:
        return nodes_of(launch)[node].value;
    case IR_LOAD:
        return load(address_of(launch, slot, at), element, part);
    case IR_ACC:
        return part ? at->sum[1] : at->sum[0];
    case IR_ROW:
        return launch->first_row + at->row;
    case IR_COL:
        return launch->first_col + at->col;
    case IR_BATCH:
        return launch->first_batch + at->batch;
    case IR_STORE:
        store(launch, slot, at, element, part, narrow(x, type, element));
        return 0;
    case IR_CONVERT:
        return widen(narrow(x, type, element), element);
    case IR_TAKE:
        return take(launch, slot, at, x, element, part);
    case IR_REDUCE:
        kept_sum(launch, at)[slot] = x;
        return 0;
    case XE_STORE_RESULT:
        return 0;
    default:
        return operate(op, type, x, y, z);
    }
}
