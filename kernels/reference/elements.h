/* Elements of every type, read and written in plain arithmetic. Addresses need no alignment. */
#ifndef JM_KERNELS_REFERENCE_ELEMENTS_H
#define JM_KERNELS_REFERENCE_ELEMENTS_H

#include "proto/types.h"

/* Exact. Unsigned types and bool give JM_UNSIGNED, and signed ones JM_INTEGER. */
jm_number element_read(jm_type type, const void *address);

/* Rounds once, as a store does. A type that is not complex takes the real part. */
void element_write(jm_type type, void *address, jm_number value);

/* element_read and element_write over two dense arrays. */
void elements_convert(jm_type to_type, void *to, jm_type from_type, const void *from, uint64_t count);

/* Fills a dense array, at gigabytes a second; element i depends on the seed and i alone. Floats and both
 * halves of complex numbers are spread evenly from -1 to 1. 8-bit integers take every value; wider ones
 * stay within 8 bits too, so that their products do not saturate. */
void elements_random(jm_type type, void *data, uint64_t count, uint64_t seed);

/* A long double holds every element that is not complex, and each half of those that are. */
long double element_value(jm_type type, const void *address);
long double number_value(jm_number number);                   /* its real part */
long double element_rounded(jm_type type, long double value); /* what a store and a load would leave */

/* 64 random bits: number `index` of the stream that the seed names. */
static inline uint64_t random_bits(uint64_t seed, uint64_t index) {
    uint64_t bits = seed * UINT64_C(0xd1342543de82ef95) + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9); /* SplitMix64's mixer */
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

#endif
