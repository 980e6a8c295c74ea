/* The form in which a small job travels to the GPU, which may read each 8 bytes of it at a different time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernels/cuda/abi/small.h"

static const uint32_t samples[][SMALL_PART_WORDS] = {
    {0, 0, 0}, {~0U, ~0U, ~0U}, {0x01234567, 0x89abcdef, 0xfedc7654}};

static void words_arrive_whole_under_every_stamp(void **state) {
    (void)state;
    for (uint32_t stamp = 0; stamp <= UINT16_MAX; stamp++) {
        uint32_t words[SMALL_PART_WORDS];
        assert_true(small_open(small_seal(samples[stamp % 3], stamp), stamp, words));
        assert_memory_equal(words, samples[stamp % 3], sizeof words);
    }
}

static void a_half_from_the_last_lap_is_noticed(void **state) {
    (void)state;
    for (uint32_t stamp = 0; stamp <= UINT16_MAX; stamp++) {
        for (int i = 0; i < 4; i++) {
            uint32_t words[SMALL_PART_WORDS], lap = i / 2 ? SMALL_SLOTS : SMALL_MAILBOXES;
            struct small_part torn = small_seal(samples[2], stamp);
            torn.halves[i % 2] = small_seal(samples[stamp % 3], stamp - lap).halves[i % 2];
            assert_false(small_open(torn, stamp, words));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(words_arrive_whole_under_every_stamp),
                                       cmocka_unit_test(a_half_from_the_last_lap_is_noticed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
