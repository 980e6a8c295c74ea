/* Division by a number that the host knows, in one multiplication. Shared by C, nvcc and NVRTC. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define SHARED_FUNCTION __device__ __forceinline__
#else
#define SHARED_FUNCTION static inline
#endif

struct divisor {
    uint32_t value, factor, shift;
};

#ifndef __CUDACC__
static inline struct divisor divisor_of(uint32_t value) {
    uint32_t shift = value > 1 ? 63 - __builtin_clz(value - 1) : 31;
    return (struct divisor){value, value ? ((UINT64_C(1) << shift) + value - 1) / value : 0, shift};
}
#endif

/* Returns the quotient, and leaves the remainder in `number`, which must be below 2^31. */
SHARED_FUNCTION uint32_t divide(uint32_t *number, const struct divisor *divisor) {
    uint32_t quotient = (uint64_t)*number * divisor->factor >> divisor->shift;
    *number -= quotient * divisor->value;
    return quotient;
}
