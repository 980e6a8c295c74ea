/* Builds a program node by node, sharing equal nodes and folding real constants. */
#pragma once

#include "kernels/expr/ir.h"
#include "proto/failure.h"

/* Node 0 is never part of a program. It stands for "none", and for every node built after an overflow. */
typedef uint16_t node_id;

/* Many nodes are built and then dropped, as are a temporary's in each width that no statement reads. */
enum { BUILDER_NODES = 4 * IR_MAX_NODES, BUILDER_BUCKETS = 256 };

struct builder {
    int count;
    bool overflowed;
    node_id buckets[BUILDER_BUCKETS];
    node_id next_in_bucket[BUILDER_NODES];
    struct ir_node nodes[BUILDER_NODES];
};

/* One that has no shape, so that it may be folded away. */
static inline bool is_plain_constant(const struct ir_node *node) {
    return node->op == IR_CONSTANT && node->index != IR_EMPTY_SUM;
}

void builder_start(struct builder *builder);

/* Arguments that the node lacks are 0. */
node_id build(struct builder *builder, struct ir_node node);
node_id build_op(struct builder *builder, enum ir_op op, jm_type type, node_id x, node_id y, node_id z);
node_id build_constant(struct builder *builder, jm_type type, jm_number number);
node_id build_real(struct builder *builder, jm_type type, double real);
node_id build_reduction(struct builder *builder, enum ir_reduction reduction, enum ir_axis axis, int k,
                        node_id x, node_id index);

/* Keeps what the stores need, in an order that depends on the graph alone. */
jm_status builder_finish(const struct builder *builder, struct ir_program **program, struct failure *failure);
