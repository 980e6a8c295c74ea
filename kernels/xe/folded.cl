/* A program whose nodes are specialization constants. The driver's compiler drops every branch on them, and
 * what remains is the program as if it had been written out. */
#include "kernels/xe/node.cl"

#define NODE_COUNT ((int)CONSTANT(XE_CONSTANT_NODE_COUNT))

INLINE void run_folded_node(launch_pointer launch, private struct element *at, private value *values,
                            int node, ulong code, value literal) {
    values[node] = run_node(launch, at, node, code, literal, values[FIELD(code, X, Y)],
                            values[FIELD(code, Y, Z)], values[FIELD(code, Z, HAS_INDEX)]);
}

/* A constant's id must be written out, which rules out a loop. */
#define NODE(i)                                                                   \
    if (NODE_COUNT <= i)                                                          \
        return;                                                                   \
    run_folded_node(launch, at, values, i, CONSTANT(XE_CONSTANT_NODES + 2 * (i)), \
                    CONSTANT(XE_CONSTANT_NODES + 2 * (i) + 1));
#define NODES_4(i) NODE(i) NODE(i + 1) NODE(i + 2) NODE(i + 3)
#define NODES_16(i) NODES_4(i) NODES_4(i + 4) NODES_4(i + 8) NODES_4(i + 12)

INLINE void run_folded(launch_pointer launch, private struct element *at) {
    _Static_assert(XE_FOLDED_NODES == 48, "the nodes below");
    value values[XE_FOLDED_NODES];
    values[0] = 0; /* what an absent argument names */
    NODES_16(0);
    NODES_16(16);
    NODES_16(32);
}
