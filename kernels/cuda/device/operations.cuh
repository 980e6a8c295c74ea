// The IR's operations, for generated programs. kernels/expr/ir.h defines them. The functions of math.h are
// called by their own names.
#pragma once

#include "kernels/cuda/device/element.cuh"

template <class T> INLINE T op_negate(T x) {
    if constexpr (IS_INTEGER<T>)
        return T(0 - u64(x));
    else
        return -x;
}

template <class T> INLINE T op_abs(T x) {
    if constexpr (IS_INTEGER<T>)
        return x > 0 ? x : T(-1) > 0 ? x : op_negate(x);
    else
        return fabs(x);
}

// Never contracted with the product that ends a function such as exp, whose overflow it would hide.
template <class T> INLINE T op_add(T x, T y) {
    if constexpr (IS_INTEGER<T>)
        return add(x, y);
    else if constexpr (IS_SAME<T, f32>)
        return __fadd_rn(x, y);
    else
        return __dadd_rn(x, y);
}

template <class T> INLINE T op_subtract(T x, T y) {
    return op_add(x, op_negate(y));
}

template <class T> INLINE bool is_minus_one(T x) {
    return T(-1) < T(1) && x == T(-1);
}

template <class T> INLINE T op_divide(T x, T y) {
    if constexpr (IS_INTEGER<T>)
        return y == 0 ? 0 : is_minus_one(y) ? op_negate(x) : x / y;
    else
        return x / y;
}

template <class T> INLINE T op_modulo(T x, T y) {
    return y == 0 || is_minus_one(y) ? 0 : x % y;
}

template <class T> INLINE T op_min(T x, T y) {
    return x != x || x < y ? x : y;
}

template <class T> INLINE T op_max(T x, T y) {
    return x != x || x > y ? x : y;
}

template <class T> INLINE T op_shift_left(T x, T count) {
    return u64(count) < 8 * sizeof(T) ? T(u64(x) << count) : 0;
}

template <class T> INLINE T op_shift_right(T x, T count) {
    return u64(count) < 8 * sizeof(T) ? x >> count : x >> (8 * sizeof(T) - 1) >> 1;
}

// The exponent is never positive, so nothing overflows, and the divisor lies between 1 and 2.
template <class T> INLINE T op_sigmoid(T x) {
    T small = exp(-fabs(x)), numerator = x >= 0 ? T(1) : small;
    if constexpr (IS_SAME<T, f32>) {
        f32 inverse;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1 + small));
        return multiply(numerator, inverse);
    } else {
        return numerator / (1 + small);
    }
}

// x times a weight that vanishes towards -inf.
template <class T> INLINE T gate(T x, T weight) {
    return weight == 0 ? T(-0.0) : multiply(x, weight);
}

template <class T> INLINE T op_silu(T x) {
    return gate(x, op_sigmoid(x));
}

template <class T> INLINE T op_gelu(T x) {
    constexpr T ROOT_HALF = 0.70710678118654752440;
    return gate(x, T(0.5) * erfc(-ROOT_HALF * x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
template <class T> INLINE T op_gelu_tanh(T x) {
    constexpr T ROOT_8_OVER_PI = 1.59576912160573071176;
    return gate(x, op_sigmoid(ROOT_8_OVER_PI * x * fma(T(0.044715) * x, x, T(1))));
}

INLINE f32 op_round_to_tf32(f32 x) {
    u32 bits = bit_cast<u32>(x);
    return x != x ? x : bit_cast<f32>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}

// x / y within 1 ulp, for a whole row's y: all but the last five operations are then done once, and zeros
// take no slow path. The correction makes an exact quotient come out exactly.
INLINE f32 divide_by_shared(f32 x, f32 y) {
    f32 scale = fabs(y) > 0x1p126f ? 0.25f : fabs(y) < 0x1p-126f ? 0x1p24f : 1.0f;
    f32 divisor = multiply(y, scale), inverse = 1 / divisor;
    f32 dividend = multiply(x, scale), rough = multiply(dividend, inverse);
    f32 better = fma(fma(-rough, divisor, dividend), inverse, rough);
    return better < rough || better > rough ? better : rough; // not if it is NaN, or the other zero
}
