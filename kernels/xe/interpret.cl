/* Programs too long to fold. Nodes are read from memory, and their values are kept there, which bounds the
 * number of work-items; each therefore takes several elements. A product has already left its sums. */

/* Every function at once would take the driver over ten seconds to compile. */
#define MAY_CALL(op, size)                                                                      \
    ((size == 4 ? CONSTANT(XE_CONSTANT_F32_FUNCTIONS) : CONSTANT(XE_CONSTANT_F64_FUNCTIONS)) >> \
         (op - IR_FIRST_FUNCTION) &                                                             \
     1)
#include "kernels/xe/node.cl"

kernel __attribute__((reqd_work_group_size(XE_APPLY_ITEMS, 1, 1), intel_reqd_sub_group_size(16))) void
run(launch_pointer launch) {
    uint items = get_global_size(0);
    global value *values = (global value *)launch->registers + get_global_id(0);
    for (uint number = get_global_id(0); number < element_count(launch); number += items) {
        struct element at;
        move_to(launch, &at, number);
        at.sum[0] = launch->sum_parts > 0 ? kept_sum(launch, &at)[0] : 0;
        at.sum[1] = launch->sum_parts > 1 ? kept_sum(launch, &at)[1] : 0;
        for (int node = 0; node < launch->node_count; node++) {
            ulong code = nodes_of(launch)[node].code;
            values[node * items] = run_node(
                launch, &at, node, code, nodes_of(launch)[node].value, values[FIELD(code, X, Y) * items],
                values[FIELD(code, Y, Z) * items], values[FIELD(code, Z, HAS_INDEX) * items]);
        }
    }
}
