/* Real operations on ranges: the exact result, widened by the error that a device is allowed. */
#include <string.h>

#include "kernels/reference/range.h"

/* Allowed errors, in units in the last place. They are OpenCL's loosest, which CUDA and glibc also meet. */
enum { EXACT = 0, DIVISION_ULPS = 3, FUNCTION_ULPS = 16 };

/* Rounded to odd, so that rounding it again to f32 or f64 gives what rounding the exact sum would. */
static long double add(long double x, long double y) {
    long double sum = x + y, from_y = sum - x, lost = (x - (sum - from_y)) + (y - from_y);
    uint8_t last_digits = 0;
    memcpy(&last_digits, &sum, 1);
    return lost == 0 || !isfinite(sum) || (last_digits & 1) ? sum : nextafterl(sum, lost * INFINITY);
}

static long double sigmoid(long double x) {
    return 1 / (1 + expl(-x));
}

static long double gated(long double x, long double gate) {
    return x == -INFINITY ? -0.0L : x * gate;
}

static long double silu(long double x) {
    return gated(x, sigmoid(x));
}

static long double gelu(long double x) {
    return gated(x, erfcl(-x * M_SQRT1_2l) / 2);
}

static long double gelu_tanh(long double x) {
    return gated(x, sigmoid(2 * M_2_SQRTPIl * M_SQRT1_2l * (x + 0.044715L * x * x * x)));
}

static long double round_to_tf32(long double x) {
    int exponent = 0;
    x = (float)x;
    frexpl(x, &exponent);
    long double spacing = ldexpl(1, (exponent < -125 ? -125 : exponent) - 11);
    return isfinite(x) ? (float)(rintl(x / spacing) * spacing) : x;
}

/* glibc's powl(-inf, -2^63) is infinite, and its lgammal writes a global. */
#define powl(x, y) (isinf(x) ? pow((double)(x), (double)(y)) : powl(x, y))
#define lgammal(x) lgammal_r(x, &(int){0})

#define OWN_CASE(OP, name, count, domain) \
    case IR_##OP:                         \
        return CALL_WITH_##count(name);
#define MATH_CASE(OP, name, count, domain) OWN_CASE(OP, name##l, count, domain)

static long double exact_value(enum ir_op op, long double x, long double y, long double z) {
    switch (op) {
        // clang-format off
    case IR_NEGATE: return -x;
    case IR_ABS: return fabsl(x);
    case IR_ADD: return add(x, y);
    case IR_SUBTRACT: return add(x, -y);
    case IR_MULTIPLY: return x * y;
    case IR_DIVIDE: return x / y;
    case IR_MIN: return isnan(x) || x < y ? x : y;
    case IR_MAX: return isnan(x) || x > y ? x : y;
    OWN_FUNCTIONS(OWN_CASE)
    MATH_FUNCTIONS(MATH_CASE)
    default: return round_to_tf32(x);
        // clang-format on
    }
}

static int allowed_ulps(enum ir_op op) {
    static const bool is_exact[IR_LOWERED_END] = {
        [IR_FLOOR] = true,     [IR_CEIL] = true,     [IR_TRUNC] = true,
        [IR_ROUND] = true,     [IR_RINT] = true,     [IR_FMOD] = true,
        [IR_REMAINDER] = true, [IR_COPYSIGN] = true, [IR_ROUND_TO_TF32] = true};
    if (op == IR_DIVIDE || op == IR_SQRT)
        return DIVISION_ULPS;
    return op < IR_FIRST_FUNCTION || is_exact[op] ? EXACT : FUNCTION_ULPS;
}

/* Where a function has a minimum, other than at 0. */
static const double turns[IR_LOWERED_END] = {[IR_SILU] = -1.2784645427610738,
                                             [IR_GELU] = -0.7517915246935645,
                                             [IR_GELU_TANH] = -0.7524614220710163,
                                             [IR_TGAMMA] = 1.4616321449683623,
                                             [IR_LGAMMA] = 1.4616321449683623};

static struct range at_samples(enum ir_op op, const struct range *arguments, int count) {
    long double samples[3][MAX_SAMPLES];
    samples[0][0] = samples[1][0] = samples[2][0] = 0; /* for the arguments that it lacks */
    int counts[3] = {1, 1, 1};
    for (int i = 0; i < count; i++)
        counts[i] = range_samples(arguments[i], i ? 0 : turns[op], samples[i]);
    struct range result = EMPTY_RANGE;
    for (int i = 0; i < counts[0]; i++)
        for (int j = 0; j < counts[1]; j++)
            for (int k = 0; k < counts[2]; k++)
                range_include(&result, exact_value(op, samples[0][i], samples[1][j], samples[2][k]));
    return result;
}

static long double width(struct range range) {
    return range.low < range.high ? range.high - range.low : 0;
}

/* Whether a pole or a jump may lie between the samples. */
static bool is_erratic(enum ir_op op, struct range x, struct range y) {
    switch (op) {
    case IR_TAN:
        return width(x) > 1 || (width(x) > 0 && tanl(x.low) > tanl(x.high));
    case IR_SIN:
    case IR_COS:
        return !isfinite(width(x));
    case IR_TGAMMA:
    case IR_LGAMMA:
        return width(x) > 0 && x.low < 0;
    case IR_POW:
        return signbit(x.low) && width(y) > 0;
    case IR_FMOD:
    case IR_REMAINDER:
        return width(x) > 0 || width(y) > 0;
    default:
        return false;
    }
}

/* What the samples miss, and what the usual formulas lose where the result is small. */
static long double absolute_error(enum ir_op op, struct range x, struct precision precision) {
    long double size = range_has_numbers(x) ? range_magnitude(x) : 0;
    switch (op) {
    case IR_SIN:
    case IR_COS:
        return width(x) * width(x) / 8 + fminl(size, 1) * precision.ulp;
    case IR_SIGMOID:
        return precision.ulp;
    case IR_SILU:
    case IR_GELU:
    case IR_GELU_TANH:
        return 4 * fminl(size, 16) * precision.ulp;
    case IR_LGAMMA:
        return 4 * FUNCTION_ULPS * precision.ulp;
    default:
        return 0;
    }
}

/* A device may fuse a product into the sum that follows, so both it and its rounded value count. */
static struct range product(jm_type type, struct range x, struct range y) {
    struct range exact = at_samples(IR_MULTIPLY, (struct range[]){x, y}, 2);
    bool fits = type == JM_F32 || (range_is_point(exact) && exact.low == (double)exact.low &&
                                   fma((double)x.low, (double)y.low, (double)-exact.low) == 0);
    exact = fits ? exact : range_widened(exact, 0x1p-63L, 0);
    return range_union(exact, range_rounded(exact, type));
}

static struct range sum(enum ir_op op, jm_type type, struct range x, struct range y) {
    return range_rounded(at_samples(op, (struct range[]){x, y}, 2), type);
}

static struct range fused(jm_type type, struct range x, struct range y, struct range z) {
    if (!range_is_point(x) || !range_is_point(y) || !range_is_point(z))
        return sum(IR_ADD, type, product(type, x, y), z);
    return range_of(type == JM_F32 ? fmaf((float)x.low, (float)y.low, (float)z.low)
                                   : fma((double)x.low, (double)y.low, (double)z.low));
}

struct range real_operation(enum ir_op op, jm_type type, const struct range *arguments, int count) {
    struct range x = arguments[0], y = arguments[count > 1];
    if (op == IR_MULTIPLY)
        return product(type, x, y);
    if (op == IR_ADD || op == IR_SUBTRACT)
        return sum(op, type, x, y);
    if (op == IR_FMA)
        return fused(type, x, y, arguments[2]);
    if (is_erratic(op, x, y))
        return ANY_RANGE;
    if (op == IR_COPYSIGN && y.has_nan) /* the sign of a NaN is not defined */
        y = ANY_RANGE;
    struct range result = at_samples(op, (struct range[]){x, y, arguments[count - 1]}, count);
    if ((op == IR_MIN || op == IR_MAX) && (result.low == 0 || result.high == 0))
        result = range_union(result, ZERO_RANGE);
    int ulps = allowed_ulps(op);
    if (ulps == EXACT)
        return result;
    struct precision precision = precision_of(type);
    long double relative = ulps * precision.ulp;
    long double underflow = precision.smallest_normal * (ulps == DIVISION_ULPS ? relative : 1);
    if (ulps == DIVISION_ULPS && result.low == 0 && result.high == 0)
        return result;
    return range_rounded(range_widened(result, relative, underflow + absolute_error(op, x, precision)), type);
}
