/* Kernels that are known to be right on real GPUs, in the emulator. That proves its layouts. */
#include <stdlib.h>

#include "tests/cuda/trial.h"

static void multiplies_in_every_layout(void **state) {
    (void)state;
    for (int layouts = 0; layouts < 4; layouts++)
        run_trial(
            &(struct trial){136, 264, 200, .type = JM_BF16, .d_type = JM_BF16,
                            .layouts = {layouts / 2 ? BY_COLS : BY_ROWS, layouts % 2 ? BY_COLS : BY_ROWS},
                            .omits_c = true, .kernel = getenv("JM_TEST_KERNEL")});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(multiplies_in_every_layout)};
    return RUN_ON_GPU(tests, argc, argv);
}
