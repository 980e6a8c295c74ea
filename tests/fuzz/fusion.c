/* Any graph, once fused, keeps problem.h's promises and gives what its jobs give one by one, alone or
 * stacked. */
#include "tests/unit/random_graph.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    random_graph_check(&(struct input){data, size});
    return 0;
}
