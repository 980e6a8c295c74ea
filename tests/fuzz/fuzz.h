/* What the libFuzzer targets share. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

struct input {
    const uint8_t *data;
    size_t size;
};

/* The next bytes as a little-endian number; zeros once the input has run out. */
static inline uint64_t take(struct input *input, size_t bytes) {
    uint64_t value = 0;
    bytes = bytes < input->size ? bytes : input->size;
    if (bytes) {
        memcpy(&value, input->data, bytes);
        input->data += bytes;
        input->size -= bytes;
    }
    return value;
}

/* Mostly small, sometimes next to a power of two, and sometimes anything. */
static inline int64_t take_number(struct input *input) {
    uint64_t first = take(input, 1);
    if (first < 224)
        return (int64_t)(first % 112) * (first < 112 ? 1 : -1);
    if (first == 255)
        return (int64_t)take(input, 8);
    uint64_t near_power = (UINT64_C(1) << take(input, 1) % 64) + first % 3 - 1;
    return (int64_t)(first % 2 ? near_power : -near_power);
}

/* A name that is given and not used is an error, which would end most runs early. */
static inline bool mentions(const char *text, char name) {
    for (const char *at = text; (at = strchr(at, name)); at++)
        if ((at == text || at[-1] < 'A') && at[1] < 'A')
            return true;
    return false;
}
