/* The tiled kernels' arithmetic and cost model, which need no GPU. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "kernels/cuda/host/blocking.h"

static const struct gpu H100 = {90, 132, HOPPER_SHARED_BYTES, 50 << 20, 2, 1.98e9, 3.35e12, 1, 45e9};

static struct workload bf16_product(int rows, int cols, int depth, int batches) {
    int k_blocks = (depth * 2 + K_BLOCK_BYTES - 1) / K_BLOCK_BYTES;
    return (struct workload){.rows = rows,
                             .cols = cols,
                             .batches = batches,
                             .k_blocks = k_blocks,
                             .factor_bytes = {2.0 * batches * depth * rows, 2.0 * batches * depth * cols},
                             .output_bytes = 2.0 * batches * rows * cols,
                             .k_block_cycles = 1.0 / 32,
                             .throttle_share = 0.21,
                             .lone_group_share = 0.33,
                             .finish_cycles = 0.08,
                             .sum_size = 4};
}

static void division_is_exact(void **state) {
    (void)state;
    static const uint32_t values[] = {1, 2, 3, 7, 12, 132, 641, 65535, 65536, 65537, 1000003, INT32_MAX};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        uint32_t value = values[i], last = INT32_MAX / value * value;
        const uint32_t numbers[] = {0, value - 1, value, last - 1, last, INT32_MAX};
        struct divisor divisor = divisor_of(value);
        for (size_t j = 0; j < sizeof numbers / sizeof *numbers; j++) {
            uint32_t rest = numbers[j];
            assert_int_equal(divide(&rest, &divisor), numbers[j] / value);
            assert_int_equal(rest, numbers[j] % value);
        }
    }
}

/* Each tile must get every K block once, its parts in the order of K. */
static void check_cover(const struct blocking *blocking, int rows, int cols, int depth, int batches) {
    struct tiling tiling = {.rows = rows, .cols = cols, .depth = depth * 2};
    blocking_apply(blocking, batches, &tiling);
    uint32_t height = tiling.cluster_height, down = (rows + height - 1) / height;
    uint32_t tiles = batches * down * tiling.tiles_across, *done = calloc(tiles, sizeof *done);
    assert_non_null(done);
    for (uint32_t index = 0; index < tiling.spans; index++) {
        struct span span = span_at(&tiling, index);
        struct corner corner = corner_of(&tiling, span.tile);
        assert_in_range(corner.batch, 0, batches - 1);
        assert_in_range(corner.row, 0, rows - 1);
        assert_in_range(corner.col, 0, cols - 1);
        uint32_t tile = (corner.batch * down + corner.row / height) * tiling.tiles_across +
                        corner.col / tiling.cluster_width;
        assert_int_equal(done[tile], span.first_k_block);
        assert_true(span.k_blocks > 0);
        done[tile] += span.k_blocks;
    }
    for (uint32_t tile = 0; tile < tiles; tile++)
        assert_int_equal(done[tile], (tiling.depth + K_BLOCK_BYTES - 1) / K_BLOCK_BYTES);
    free(done);
    assert_true((uint64_t)(tiling.spans - tiling.whole_tiles) * height * tiling.cluster_width * 4 <=
                blocking_workspace(blocking, 4));
    assert_true(tiling.split_tiles.value * tiling.cluster * tiling.height / BOX_ROWS <= LAUNCH_COUNTERS);
}

static void spans_cover_a_product_and_its_smaller_slices(void **state) {
    (void)state;
    static const int sizes[] = {1, 77, 512, 2300, 8192}, depths[] = {13, 1000, 50000};
    for (int i = 0; i < 5 * 5 * 3; i++) {
        int rows = sizes[i % 5], cols = sizes[i / 5 % 5], depth = depths[i / 25], batches = 1 + i % 2 * 2;
        struct workload work = bf16_product(rows, cols, depth, batches);
        for (int width = 64; width <= 256; width += 64) {
            struct blocking blocking;
            assert_true(blocking_choose(&H100, &work, width, &blocking) > 0);
            assert_in_range(blocking_shared_bytes(&blocking, false), 1, H100.shared_bytes);
            check_cover(&blocking, rows, cols, depth, batches);
            check_cover(&blocking, rows / 3 + 1, cols / 2 + 1, depth / 7, 1);
        }
    }
}

static void few_deep_tiles_are_split_to_fill_the_device(void **state) {
    (void)state;
    struct workload work = bf16_product(512, 16, 500000, 1);
    struct blocking blocking;
    blocking_choose(&H100, &work, 16, &blocking);
    assert_in_range(blocking.split_tiles * blocking.parts, H100.multiprocessors / 2,
                    3 * H100.multiprocessors);
}

static void a_large_product_takes_tall_tiles_in_pairs(void **state) {
    (void)state;
    struct workload work = bf16_product(4096, 4096, 4096, 1);
    struct blocking blocking;
    blocking_choose(&H100, &work, 256, &blocking);
    assert_int_equal(blocking.height, 128);
    assert_int_equal(blocking.cluster, 2);
    assert_false(blocking.side_by_side);
    assert_int_equal(blocking.split_tiles, 0);
}

static void two_columns_of_tiles_share_a_large_a(void **state) {
    (void)state;
    struct workload work = bf16_product(4096, 128, 4096, 1);
    struct blocking blocking;
    blocking_choose(&H100, &work, 64, &blocking);
    assert_int_equal(cluster_width(&blocking), 128);
    check_cover(&blocking, 4096, 128, 4096, 1);
    check_cover(&blocking, 1000, 129, 4096, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(division_is_exact),
                                       cmocka_unit_test(spans_cover_a_product_and_its_smaller_slices),
                                       cmocka_unit_test(few_deep_tiles_are_split_to_fill_the_device),
                                       cmocka_unit_test(a_large_product_takes_tall_tiles_in_pairs),
                                       cmocka_unit_test(two_columns_of_tiles_share_a_large_a)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
