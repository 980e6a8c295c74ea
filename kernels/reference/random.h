/* Random elements of every type, which a seed brings back. */
#pragma once

#include "proto/types.h"

/* Fills a dense array, at gigabytes a second; element i depends on the seed and i alone. Floats and both
 * halves of complex numbers are spread evenly from -1 to 1. 8-bit integers take every value; wider ones
 * stay within 8 bits too, so that their products do not saturate. */
void elements_random(jm_type type, void *data, uint64_t count, uint64_t seed);

/* 64 random bits: number `index` of the stream that the seed names. */
static inline uint64_t random_bits(uint64_t seed, uint64_t index) {
    uint64_t bits = seed * UINT64_C(0xd1342543de82ef95) + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9); /* SplitMix64's mixer */
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}
