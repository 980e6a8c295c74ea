/* The IR's operations, each a loop over arrays. */
#include <math.h>

#include "kernels/cpu/vector/vector.h"

/* With these declarations GCC calls glibc's vector forms, which are within 4 units in the last place.
 * Left out are cbrt and log10, which miss whole results such as those of 27 and 100. */
#ifndef __clang__
#define HAS_VECTOR_FORM(name)                                   \
    __attribute__((simd("notinbranch"))) __typeof__(name) name; \
    __attribute__((simd("notinbranch"))) __typeof__(name##f) name##f;
// clang-format off
#define VECTOR_FORMS(X) \
    X(exp) X(exp2) X(expm1) X(log) X(log2) X(log1p) X(pow) X(hypot) X(erf) X(erfc) X(sin) X(cos) \
    X(tan) X(asin) X(acos) X(atan) X(atan2) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)
// clang-format on
VECTOR_FORMS(HAS_VECTOR_FORM)
#endif

/* factor * e^(x + small), for x from -110 to 89. Unlike glibc's, it has no slow path for large arguments. */
INLINE f32 scaled_exp(f32 factor, f32 x, f32 small) {
    const f32 rounder = 0x1.8p23F, log2_e = 1.44269504F, ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F;
    f32 rounded = x * log2_e + rounder, power = rounded - rounder;
    f32 r = (x - power * ln2_high) + (small - power * ln2_low);
    f32 tail = (((0.00139461067F * r + 0.00836909165F) * r + 0.0416662694F) * r + 0.166665167F) * r + 0.5F;
    /* The power of two goes on in halves, since it may be out of range where the result is not. */
    s32 whole = (s32)(bits_of(rounded) - bits_of(rounder)), half = whole >> 1;
    return factor * (tail * r * r + r + 1) * float_of((u32)(half + 127) << 23) *
           float_of((u32)(whole - half + 127) << 23);
}

INLINE f32 exp_of(f32 x) {
    return x < -104 ? 0 : scaled_exp(1, x < -104 ? 0 : x > 89 ? 89 : x, 0);
}

/* x * sigmoid(slope), with no overflow and no infinity times zero. */
INLINE f32 gated_f32(f32 x, f32 slope) {
    bool is_tail = fabsf(slope) > 109;
    f32 e = scaled_exp(1, is_tail ? 0 : -fabsf(slope), 0);
    f32 gated = (slope < 0 ? x * e : x) / (1 + e);
    return is_tail ? (slope < 0 ? copysignf(0, x) : x) : gated;
}

INLINE f64 gated_f64(f64 x, f64 slope) {
    f64 e = exp(-fabs(slope));
    return (slope < 0 ? (e == 0 ? copysign(0, x) : x * e) : x) / (1 + e);
}

/* For a >= 0, the normal distribution's tail is e^(-a*a/2) * t * P(t), with t = 1 / (1 + 0.3a). P is a
 * least-squares fit, within 2e-7. Beyond 13.1 the tail is taken as 0: it would be denormal, which is slow. */
INLINE f32 gelu_of(f32 x) {
    bool is_tail = fabsf(x) > 13.1F;
    f32 a = is_tail ? 0 : fabsf(x), t = 1 / (1 + 0.3F * a);
    f32 p = ((0.0360059551F * t - 0.158432405F) * t + 0.208201084F) * t - 0.0551269886F;
    p = (((p * t + 0.129186755F) * t + 0.0997659358F) * t + 0.12077107F) * t + 0.119628584F;
    f32 head = float_of(bits_of(a) & 0xfffff000); /* its square is exact */
    f32 tail = scaled_exp(a * t * p, -0.5F * head * head, 0.5F * (head - a) * (head + a));
    return x < 0 ? -tail : x - tail;
}

#define GELU_SLOPE(type, x) ((x) * ((type)1.5957691216057308 + (type)0.07135481627260025 * (x) * (x)))

UNARY(sigmoid_f32, f32, f32, gated_f32(1, x))
UNARY(sigmoid_f64, f64, f64, gated_f64(1, x))
UNARY(silu_f32, f32, f32, gated_f32(x, x))
UNARY(silu_f64, f64, f64, gated_f64(x, x))
UNARY(gelu_tanh_f32, f32, f32, gated_f32(x, GELU_SLOPE(f32, x)))
UNARY(gelu_tanh_f64, f64, f64, gated_f64(x, GELU_SLOPE(f64, x)))
UNARY(gelu_f32, f32, f32, gelu_of(x))
UNARY(gelu_f64, f64, f64, 0.5 * (x < -40 ? -40 : x) * erfc(-M_SQRT1_2 * x))
UNARY(round_to_tf32, f32, f32, isnan(x) ? x : float_of(round_bits(bits_of(x), 13) << 13))

/* pow(NaN, 0) and hypot(NaN, inf) are numbers, but glibc makes an exception of a signalling NaN. */
#define QUIET(x) (isnan(x) ? (x) + (x) : (x))
#define pow(x, y) pow(QUIET(x), QUIET(y))
#define powf(x, y) powf(QUIET(x), QUIET(y))
#define hypot(x, y) hypot(QUIET(x), QUIET(y))
#define hypotf(x, y) hypotf(QUIET(x), QUIET(y))

#define expf(x) exp_of(x)

/* lgamma itself writes a global. */
#define lgamma(x) lgamma_r(x, &(int){0})
#define lgammaf(x) lgammaf_r(x, &(int){0})

// clang-format off
#define DEFINE_1(name, type, call) UNARY(name, type, type, call)
#define DEFINE_2(name, type, call) BINARY(name, type, type, call)
#define DEFINE_3(name, type, call) TERNARY(name, type, type, call)
#define DEFINE_MATH(OP, name, count, domain) \
    DEFINE_##count(name##_f32, f32, CALL_WITH_##count(name##f)) \
    DEFINE_##count(name##_f64, f64, CALL_WITH_##count(name))
MATH_FUNCTIONS(DEFINE_MATH)
DEFINE_MATH(ABS, fabs, 1, REALS)

/* Operations that do not depend on an integer's sign run on the unsigned type, which wraps. */
#define ANY_SIGN(type) \
    UNARY(negate_##type, type, type, -x) \
    BINARY(add_##type, type, type, x + y) \
    BINARY(subtract_##type, type, type, x - y) \
    BINARY(multiply_##type, type, type, x * y) \
    BINARY(equal_##type, s32, type, x == y) \
    BINARY(not_equal_##type, s32, type, x != y)
#define ORDERED(type, is_nan) \
    BINARY(min_##type, type, type, ((x < y) | (is_nan)) ? x : y) \
    BINARY(max_##type, type, type, ((x > y) | (is_nan)) ? x : y) \
    BINARY(less_##type, s32, type, x < y) \
    BINARY(less_equal_##type, s32, type, x <= y)
#define REAL(type) ANY_SIGN(type) ORDERED(type, isnan(x) != 0) BINARY(divide_##type, type, type, x / y)
#define INTEGER(s, u, width) \
    ANY_SIGN(u) ORDERED(s, 0) ORDERED(u, 0) \
    UNARY(abs_##s, u, s, x < 0 ? -(u)x : (u)x) \
    UNARY(abs_##u, u, u, x) \
    BINARY(divide_##s, u, s, y == 0 ? 0 : y == -1 ? -(u)x : (u)(x / y)) \
    BINARY(divide_##u, u, u, y == 0 ? 0 : x / y) \
    BINARY(modulo_##s, s, s, y == 0 || y == -1 ? 0 : x % y) \
    BINARY(modulo_##u, u, u, y == 0 ? 0 : x % y) \
    UNARY(not_##u, u, u, ~x) \
    BINARY(and_##u, u, u, x & y) \
    BINARY(or_##u, u, u, x | y) \
    BINARY(xor_##u, u, u, x ^ y) \
    BINARY(shift_left_##u, u, u, y < (width) ? x << y : 0) \
    BINARY(shift_right_##u, u, u, y < (width) ? x >> y : 0) \
    BINARY(shift_right_##s, s, s, x >> ((u)y < (width) ? y : (width) - 1)) \
    TERNARY(select_##u, s32, u, x ? y : z)
REAL(f32)
REAL(f64)
INTEGER(s32, u32, 32)
INTEGER(s64, u64, 64)

#define REALS(name) [JM_F32] = name##_f32, [JM_F64] = name##_f64
#define UNSIGNED(name) [JM_U32] = name##_u32, [JM_U64] = name##_u64
#define BY_SIGN(name) UNSIGNED(name), [JM_S32] = name##_s32, [JM_S64] = name##_s64
#define BY_WIDTH(name) UNSIGNED(name), [JM_S32] = name##_u32, [JM_S64] = name##_u64
#define FUNCTION_ROW(OP, name, ...) [IR_##OP] = {REALS(name)},

const struct arithmetic OF_ISA(arithmetic) = {{
    [IR_NEGATE] = {REALS(negate), BY_WIDTH(negate)},
    [IR_ABS] = {REALS(fabs), BY_SIGN(abs)},
    [IR_ADD] = {REALS(add), BY_WIDTH(add)},
    [IR_SUBTRACT] = {REALS(subtract), BY_WIDTH(subtract)},
    [IR_MULTIPLY] = {REALS(multiply), BY_WIDTH(multiply)},
    [IR_DIVIDE] = {REALS(divide), BY_SIGN(divide)},
    [IR_MIN] = {REALS(min), BY_SIGN(min)},
    [IR_MAX] = {REALS(max), BY_SIGN(max)},
    [IR_MODULO] = {BY_SIGN(modulo)},
    [IR_NOT] = {BY_WIDTH(not)},
    [IR_AND] = {BY_WIDTH(and)},
    [IR_OR] = {BY_WIDTH(or)},
    [IR_XOR] = {BY_WIDTH(xor)},
    [IR_SHIFT_LEFT] = {BY_WIDTH(shift_left)},
    [IR_SHIFT_RIGHT] = {BY_SIGN(shift_right)},
    [IR_EQUAL] = {REALS(equal), BY_WIDTH(equal)},
    [IR_NOT_EQUAL] = {REALS(not_equal), BY_WIDTH(not_equal)},
    [IR_LESS] = {REALS(less), BY_SIGN(less)},
    [IR_LESS_EQUAL] = {REALS(less_equal), BY_SIGN(less_equal)},
    [IR_SELECT] = {[JM_F32] = select_u32, [JM_F64] = select_u64, BY_WIDTH(select)},
    [IR_ROUND_TO_TF32] = {[JM_F32] = round_to_tf32},
    OWN_FUNCTIONS(FUNCTION_ROW)
    MATH_FUNCTIONS(FUNCTION_ROW)
}};
// clang-format on
