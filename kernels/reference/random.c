#include "kernels/reference/random.h"

#include <stdlib.h>

#include "kernels/reference/elements.h"

enum { DRAWS = 1 << 16 };

/* The element for 16 random bits. */
static uint16_t narrow_element(jm_type type, uint16_t draw) {
    uint16_t element = 0;
    element_write(type, &element, (jm_number){.as.real = (draw - (DRAWS - 1) / 2.0) * 2 / DRAWS});
    return element;
}

static void random_narrow_floats(jm_type type, char *data, uint64_t count, uint64_t seed) {
    uint16_t *table = count > DRAWS ? malloc(DRAWS * sizeof *table) : NULL; /* only a speed-up */
    for (int draw = 0; table && draw < DRAWS; draw++)
        table[draw] = narrow_element(type, draw);
    int size = type_size(type);
    uint64_t bits = 0;
    for (uint64_t i = 0; i < count; i++, bits >>= 16) {
        if (i % 4 == 0)
            bits = random_bits(seed, i / 4);
        uint64_t element = table ? table[bits % DRAWS] : narrow_element(type, bits % DRAWS);
        copy_element(data + i * size, &element, size);
    }
    free(table);
}

static void random_wide_floats(jm_type type, char *data, uint64_t count, uint64_t seed) {
    uint64_t bits = 0;
    for (uint64_t i = 0; type == JM_F32 && i < count; i++, bits >>= 32) {
        if (i % 2 == 0)
            bits = random_bits(seed, i / 2);
        float element = (float)(int32_t)bits * 0x1p-31F;
        memcpy(data + i * sizeof element, &element, sizeof element);
    }
    for (uint64_t i = 0; type == JM_F64 && i < count; i++) {
        double element = (double)(int64_t)random_bits(seed, i) * 0x1p-63;
        memcpy(data + i * sizeof element, &element, sizeof element);
    }
}

static void random_integers(jm_type type, char *data, uint64_t count, uint64_t seed) {
    int size = type_size(type);
    uint64_t bits = 0, i = 0;
    for (; size == 1 && i + 8 <= count; i += 8) {
        bits = random_bits(seed, i / 8);
        memcpy(data + i, &bits, sizeof bits);
    }
    for (; i < count; i++, bits >>= 8) {
        if (i % 8 == 0)
            bits = random_bits(seed, i / 8);
        int64_t element =
            type_is_unsigned(type) ? (int64_t)(bits & 0xff) : (int64_t)((bits & 0xff) ^ 0x80) - 0x80;
        copy_element(data + i * size, &element, size);
    }
}

static void random_truths(char *data, uint64_t count, uint64_t seed) {
    random_integers(JM_U8, data, count, seed);
    for (uint64_t i = 0; i < count; i++)
        data[i] &= 1;
}

void elements_random(jm_type type, void *data, uint64_t count, uint64_t seed) {
    jm_type part = type_part(type);
    count *= type_is_complex(type) ? 2 : 1;
    if (part == JM_BOOL)
        random_truths(data, count, seed);
    else if (type_is_integer(part))
        random_integers(part, data, count, seed);
    else if (type_size(part) >= 4)
        random_wide_floats(part, data, count, seed);
    else
        random_narrow_floats(part, data, count, seed);
}
