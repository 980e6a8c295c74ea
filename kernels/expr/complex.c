/* There are no branches: each special case is a select between values that are both computed. The formulas
 * for sqrt, tanh, asin and acos are those of W. Kahan, "Branch Cuts for Complex Elementary Functions".
 * Infinities, NaN and zeros follow Annex G of the C standard. */
#include "kernels/expr/complex.h"

#include <float.h>
#include <math.h>

struct format {
    jm_type type;
    double largest;
    double huge, tiny; /* beyond these, magnitudes are scaled */
    double boost;      /* a power of 4 that lifts every denormal clear of underflow */
    double exp_limit;  /* exp of this does not overflow, and sinh and cosh of it are equal */
};

static const struct format f32_format = {JM_F32, FLT_MAX, 0x1p100, 0x1p-100, 0x1p50, 80};
static const struct format f64_format = {JM_F64, DBL_MAX, 0x1p960, 0x1p-960, 0x1p108, 700};

struct context {
    struct builder *builder;
    struct format format;
};

static node_id number(const struct context *c, double value) {
    return build_real(c->builder, c->format.type, value);
}

static node_id op2(const struct context *c, enum ir_op op, node_id x, node_id y) {
    bool is_comparison = op >= IR_EQUAL && op <= IR_LESS_EQUAL;
    return build_op(c->builder, op, is_comparison ? JM_S32 : c->format.type, x, y, 0);
}

static node_id op1(const struct context *c, enum ir_op op, node_id x) {
    return op2(c, op, x, 0);
}

static node_id with(const struct context *c, enum ir_op op, node_id x, double constant) {
    return op2(c, op, x, number(c, constant));
}

static node_id add(const struct context *c, node_id x, node_id y) {
    return op2(c, IR_ADD, x, y);
}

static node_id sub(const struct context *c, node_id x, node_id y) {
    return op2(c, IR_SUBTRACT, x, y);
}

static node_id mul(const struct context *c, node_id x, node_id y) {
    return op2(c, IR_MULTIPLY, x, y);
}

static node_id over(const struct context *c, node_id x, node_id y) {
    return op2(c, IR_DIVIDE, x, y);
}

static node_id pick(const struct context *c, node_id condition, node_id x, node_id y) {
    return build_op(c->builder, IR_SELECT, c->format.type, condition, x, y);
}

static node_id above(const struct context *c, node_id x, double limit) {
    return op2(c, IR_LESS, number(c, limit), x);
}

static node_id both(const struct context *c, node_id x, node_id y) {
    return build_op(c->builder, IR_AND, JM_S32, x, y, 0);
}

static node_id either(const struct context *c, node_id x, node_id y) {
    return build_op(c->builder, IR_OR, JM_S32, x, y, 0);
}

static node_id within(const struct context *c, node_id x, double limit) {
    return with(c, IR_MIN, with(c, IR_MAX, x, -limit), limit);
}

static node_id is_infinite(const struct context *c, node_id x) {
    return with(c, IR_EQUAL, op1(c, IR_ABS, x), INFINITY);
}

static node_id is_finite(const struct context *c, node_id x) {
    return with(c, IR_LESS, op1(c, IR_ABS, x), INFINITY);
}

static node_id is_zero(const struct context *c, node_id x) {
    return with(c, IR_EQUAL, x, 0);
}

static node_id is_endless(const struct context *c, struct pair z) {
    return either(c, is_infinite(c, z.re), is_infinite(c, z.im));
}

static node_id with_sign_of(const struct context *c, double size, node_id x) {
    return op2(c, IR_COPYSIGN, number(c, size), x);
}

static struct pair pick_pair(const struct context *c, node_id condition, struct pair z, struct pair w) {
    return (struct pair){pick(c, condition, z.re, w.re), pick(c, condition, z.im, w.im)};
}

static node_id larger_part(const struct context *c, struct pair z) {
    return op2(c, IR_MAX, op1(c, IR_ABS, z.re), op1(c, IR_ABS, z.im));
}

static node_id by_size(const struct context *c, struct pair z, double if_huge, double if_tiny) {
    node_id size = larger_part(c, z);
    node_id lifted = pick(c, with(c, IR_LESS, size, c->format.tiny), number(c, if_tiny), number(c, 1));
    return pick(c, above(c, size, c->format.huge), number(c, if_huge), lifted);
}

static struct pair completed(const struct context *c, struct pair z) {
    return (struct pair){z.re, z.im ? z.im : number(c, 0)};
}

static struct pair scaled(const struct context *c, struct pair z, node_id factor) {
    return (struct pair){mul(c, z.re, factor), mul(c, z.im, factor)};
}

/* i * conj(z). Swapping before and after turns sinh, tanh, asin and atanh into sin, tan, asinh and atan. */
static struct pair swapped(struct pair z) {
    return (struct pair){z.im, z.re};
}

static struct pair sum(const struct context *c, enum ir_op op, struct pair z, struct pair w) {
    node_id im = !w.im ? z.im : z.im ? op2(c, op, z.im, w.im) : op == IR_ADD ? w.im : op1(c, IR_NEGATE, w.im);
    return (struct pair){op2(c, op, z.re, w.re), im};
}

static struct pair product(const struct context *c, struct pair z, struct pair w) {
    if (!z.im || !w.im)
        return z.im ? scaled(c, z, w.re) : scaled(c, w, z.re);
    return (struct pair){sub(c, mul(c, z.re, w.re), mul(c, z.im, w.im)),
                         add(c, mul(c, z.re, w.im), mul(c, z.im, w.re))};
}

/* Smith's method: divide through by the divisor's larger part, so that nothing is squared. */
static struct pair quotient(const struct context *c, struct pair z, struct pair w) {
    if (!w.im)
        return (struct pair){over(c, z.re, w.re), over(c, z.im, w.re)};
    z = completed(c, z);
    node_id swap = op2(c, IR_LESS, op1(c, IR_ABS, w.re), op1(c, IR_ABS, w.im));
    node_id major = pick(c, swap, w.im, w.re);
    node_id minor = within(c, pick(c, swap, w.re, w.im), c->format.largest);
    node_id ratio = pick(c, with(c, IR_EQUAL, minor, 0), minor, over(c, minor, major));
    node_id weight = over(c, number(c, 1), with(c, IR_ADD, mul(c, ratio, ratio), 1));
    node_id scale = by_size(c, z, 0.5, c->format.boost);
    struct pair top = scaled(c, z, mul(c, weight, scale));
    node_id x = pick(c, swap, top.im, top.re), y = pick(c, swap, top.re, top.im);
    node_id cross = mul(c, x, ratio), bottom = mul(c, major, scale);
    return (struct pair){over(c, add(c, x, mul(c, y, ratio)), bottom),
                         over(c, pick(c, swap, sub(c, cross, y), sub(c, y, cross)), bottom)};
}

static struct pair square_root(const struct context *c, struct pair z) {
    struct pair safe = scaled(c, z, by_size(c, z, 0.25, c->format.boost));
    node_id half_sum =
        with(c, IR_MULTIPLY, add(c, op1(c, IR_ABS, safe.re), op2(c, IR_HYPOT, safe.re, safe.im)), 0.5);
    node_id major = mul(c, op1(c, IR_SQRT, half_sum), by_size(c, z, 2, 1 / sqrt(c->format.boost)));
    node_id height = op1(c, IR_ABS, z.im), endless = is_infinite(c, z.im);
    node_id minor = pick(c, with(c, IR_EQUAL, major, 0), major, over(c, height, add(c, major, major)));
    node_id left = with(c, IR_LESS, z.re, 0);
    return (struct pair){pick(c, endless, height, pick(c, left, minor, major)),
                         op2(c, IR_COPYSIGN, pick(c, endless, height, pick(c, left, major, minor)), z.im)};
}

/* (re cos y, im sin y) * exp(x - exp_limit), where x is past the limit: the factor comes last, so that a
 * finite result does not overflow on the way. A zero stays one, even times infinity or NaN. */
static struct pair turned(const struct context *c, struct pair sizes, node_id x, node_id y) {
    node_id rest = op1(c, IR_EXP, with(c, IR_MAX, with(c, IR_SUBTRACT, x, c->format.exp_limit), 0));
    node_id endless = is_infinite(c, x), at_limit = either(c, endless, is_zero(c, x));
    node_id one = number(c, 1), none = number(c, NAN), has_angle = is_finite(c, y);
    node_id odd_cosine = pick(c, either(c, endless, both(c, at_limit, is_zero(c, sizes.re))), one, none);
    node_id odd_sine = pick(c, both(c, at_limit, is_zero(c, sizes.im)), one, none);
    node_id re = mul(c, sizes.re, pick(c, has_angle, op1(c, IR_COS, y), odd_cosine));
    node_id im = mul(c, sizes.im, pick(c, has_angle, op1(c, IR_SIN, y), odd_sine));
    node_id zero = pick(c, op2(c, IR_EQUAL, x, x), im, y);
    return (struct pair){mul(c, re, rest), pick(c, is_zero(c, y), zero, mul(c, im, rest))};
}

static struct pair exponential(const struct context *c, struct pair z) {
    node_id size = op1(c, IR_EXP, with(c, IR_MIN, z.re, c->format.exp_limit));
    return turned(c, (struct pair){size, size}, z.re, z.im);
}

static struct pair hyperbolic(const struct context *c, enum ir_op op, struct pair z) {
    node_id x = within(c, z.re, c->format.exp_limit);
    struct pair sizes = {op1(c, IR_SINH, x), op1(c, IR_COSH, x)};
    return turned(c, op == IR_SINH ? sizes : swapped(sizes), op1(c, IR_ABS, z.re), z.im);
}

static struct pair hyperbolic_tangent(const struct context *c, struct pair z) {
    const double limit = 20; /* past it, the real part is 1 and the imaginary part only decays */
    node_id odd_angle = pick(c, is_infinite(c, z.re), with_sign_of(c, 0, z.im), z.im);
    node_id y = pick(c, is_finite(c, z.im), z.im, odd_angle);
    node_id x = within(c, z.re, limit), tangent = op1(c, IR_TAN, y), sine = op1(c, IR_SINH, x);
    node_id weighted = mul(c, with(c, IR_ADD, mul(c, tangent, tangent), 1), sine);
    node_id bottom = with(c, IR_ADD, mul(c, weighted, sine), 1);
    node_id excess = sub(c, op1(c, IR_ABS, z.re), op1(c, IR_ABS, x));
    node_id re = pick(c, is_zero(c, x), x, over(c, mul(c, weighted, op1(c, IR_COSH, x)), bottom));
    node_id im = mul(c, over(c, tangent, bottom), op1(c, IR_EXP, with(c, IR_MULTIPLY, excess, -2)));
    return (struct pair){pick(c, both(c, above(c, excess, 0), is_finite(c, y)), with_sign_of(c, 1, x), re),
                         pick(c, is_zero(c, y), y, im)};
}

/* Near the unit circle, |z|^2 - 1 is formed without rounding |z|; elsewhere nothing large is squared. */
static struct pair logarithm(const struct context *c, struct pair z) {
    node_id major = larger_part(c, z), minor = op2(c, IR_MIN, op1(c, IR_ABS, z.re), op1(c, IR_ABS, z.im));
    node_id near = both(c, above(c, major, 0.5), with(c, IR_LESS, major, 2));
    node_id ratio = pick(c, op2(c, IR_EQUAL, minor, major), number(c, 1), over(c, minor, major));
    node_id excess =
        add(c, mul(c, with(c, IR_SUBTRACT, major, 1), with(c, IR_ADD, major, 1)), mul(c, minor, minor));
    node_id rest = with(c, IR_MULTIPLY, op1(c, IR_LOG1P, pick(c, near, excess, mul(c, ratio, ratio))), 0.5);
    node_id re = pick(c, near, rest, add(c, op1(c, IR_LOG, major), rest));
    return (struct pair){pick(c, is_endless(c, z), number(c, INFINITY), re), op2(c, IR_ATAN2, z.im, z.re)};
}

/* By multiplying, where n is a whole number from -31 to 31 and the result is in range; else `otherwise`. */
static struct pair whole_power(const struct context *c, struct pair z, node_id n, struct pair otherwise) {
    struct pair one = {number(c, 1), number(c, 0)}, result = one;
    node_id rest = op1(c, IR_ABS, n);
    for (int bit = 16; bit > 0; bit /= 2) {
        node_id is_set = above(c, rest, bit - 0.5);
        rest = pick(c, is_set, with(c, IR_SUBTRACT, rest, bit), rest);
        result = product(c, result, result);
        result = pick_pair(c, is_set, product(c, result, z), result);
    }
    node_id size = larger_part(c, result);
    node_id in_range = both(c, above(c, size, c->format.tiny), is_finite(c, size));
    result = pick_pair(c, with(c, IR_LESS, n, 0), quotient(c, one, result), result);
    result = pick_pair(c, is_zero(c, rest), pick_pair(c, in_range, result, otherwise), otherwise);
    return pick_pair(c, with(c, IR_EQUAL, n, 2), product(c, z, z), result);
}

/* A finite stand-in for log 0 makes pow(0, 0) one, and pow(0, w) zero if w's real part is positive. */
static struct pair power(const struct context *c, struct pair z, struct pair w) {
    struct pair log_z = logarithm(c, completed(c, z));
    log_z.re = within(c, log_z.re, c->format.huge);
    struct pair result = exponential(c, product(c, w, log_z));
    return w.im ? result : whole_power(c, z, w.re, result);
}

/* asin or acos. A huge z is first made a quarter the size, which takes log 4 from the imaginary part.
 * Of an infinite z, only the direction counts. */
static struct pair inverse_sine(const struct context *c, enum ir_op op, struct pair z) {
    node_id is_huge = above(c, larger_part(c, z), c->format.huge), endless = is_endless(c, z);
    node_id scale = pick(c, endless, number(c, 0), pick(c, is_huge, number(c, 0.25), number(c, 1)));
    struct pair safe = {
        pick(c, is_infinite(c, z.re), with_sign_of(c, c->format.huge, z.re), mul(c, z.re, scale)),
        pick(c, is_infinite(c, z.im), with_sign_of(c, c->format.huge, z.im), mul(c, z.im, scale))};
    struct pair one = {number(c, 1), 0};
    struct pair u = square_root(c, sum(c, IR_SUBTRACT, one, safe)),
                v = square_root(c, sum(c, IR_ADD, one, safe));
    node_id cross = sub(c, mul(c, u.re, v.im), mul(c, u.im, v.re));
    node_id lost = pick(c, is_huge, number(c, 2 * M_LN2), number(c, 0));
    node_id height =
        pick(c, endless, number(c, INFINITY), add(c, op1(c, IR_ASINH, op1(c, IR_ABS, cross)), lost));
    node_id im = op2(c, IR_COPYSIGN, height, z.im), on_axis = is_zero(c, z.re);
    if (op == IR_ASIN)
        return (struct pair){pick(c, on_axis, z.re, op2(c, IR_ATAN2, safe.re, product(c, u, v).re)), im};
    node_id re = with(c, IR_MULTIPLY, op2(c, IR_ATAN2, u.re, v.re), 2);
    return (struct pair){pick(c, on_axis, number(c, M_PI_2), re), op1(c, IR_NEGATE, im)};
}

static struct pair inverse_hyperbolic_cosine(const struct context *c, struct pair z) {
    struct pair angle = inverse_sine(c, IR_ACOS, z);
    return (struct pair){op1(c, IR_ABS, angle.im), op2(c, IR_COPYSIGN, angle.re, z.im)};
}

static struct pair inverse_hyperbolic_tangent(const struct context *c, struct pair z) {
    node_id x = op1(c, IR_ABS, z.re), gap = sub(c, number(c, 1), x), to_pole = op2(c, IR_HYPOT, gap, z.im);
    node_id share = over(c, over(c, with(c, IR_MIN, x, c->format.largest), to_pole), to_pole);
    node_id far = with(c, IR_MULTIPLY, op1(c, IR_LOG1P, with(c, IR_MULTIPLY, share, 4)), 0.25);
    node_id near = with(c, IR_MULTIPLY, sub(c, number(c, M_LN2), op1(c, IR_LOG, to_pole)), 0.5);
    node_id inside = sub(c, mul(c, gap, with(c, IR_ADD, x, 1)), mul(c, z.im, z.im));
    node_id angle = op2(c, IR_ATAN2, within(c, add(c, z.im, z.im), c->format.largest), inside);
    node_id size = pick(c, with(c, IR_LESS, to_pole, 0x1p-56), near, far);
    node_id vanishes = either(c, is_zero(c, x), is_endless(c, z));
    return (struct pair){
        op2(c, IR_COPYSIGN, pick(c, vanishes, number(c, 0), size), z.re),
        pick(c, is_infinite(c, z.im), with_sign_of(c, M_PI_2, z.im), with(c, IR_MULTIPLY, angle, 0.5))};
}

static struct pair projection(const struct context *c, struct pair z) {
    return pick_pair(c, is_endless(c, z), (struct pair){number(c, INFINITY), with_sign_of(c, 0, z.im)}, z);
}

static struct pair function(const struct context *c, enum ir_op op, struct pair z) {
    switch (op) {
    case IR_SQRT:
        return square_root(c, z);
    case IR_EXP:
        return exponential(c, z);
    case IR_LOG:
        return logarithm(c, z);
    case IR_LOG10:
        return scaled(c, logarithm(c, z), number(c, M_LOG10E));
    case IR_SINH:
    case IR_COSH:
        return hyperbolic(c, op, z);
    case IR_SIN:
        return swapped(hyperbolic(c, IR_SINH, swapped(z)));
    case IR_COS:
        return hyperbolic(c, IR_COSH, (struct pair){op1(c, IR_NEGATE, z.im), z.re});
    case IR_TANH:
        return hyperbolic_tangent(c, z);
    case IR_TAN:
        return swapped(hyperbolic_tangent(c, swapped(z)));
    case IR_ASIN:
    case IR_ACOS:
        return inverse_sine(c, op, z);
    case IR_ASINH:
        return swapped(inverse_sine(c, IR_ASIN, swapped(z)));
    case IR_ACOSH:
        return inverse_hyperbolic_cosine(c, z);
    case IR_ATANH:
        return inverse_hyperbolic_tangent(c, z);
    case IR_ATAN:
        return swapped(inverse_hyperbolic_tangent(c, swapped(z)));
    default:
        return projection(c, z);
    }
}

struct pair complex_operation(struct builder *builder, enum ir_op op, struct pair z, struct pair w) {
    const struct context *c =
        &(struct context){builder, builder->nodes[z.re].type == JM_F32 ? f32_format : f64_format};
    switch (op) {
    case IR_REAL:
    case IR_IMAG:
        return (struct pair){op == IR_REAL ? z.re : z.im, 0};
    case IR_ABS:
        return (struct pair){op2(c, IR_HYPOT, z.re, z.im), 0};
    case IR_ARG:
        return (struct pair){op2(c, IR_ATAN2, z.im, z.re), 0};
    case IR_NORM:
        return (struct pair){add(c, mul(c, z.re, z.re), mul(c, z.im, z.im)), 0};
    case IR_EQUAL:
        return (struct pair){both(c, op2(c, op, z.re, w.re), op2(c, op, z.im, w.im)), 0};
    case IR_NOT_EQUAL:
        return (struct pair){either(c, op2(c, op, z.re, w.re), op2(c, op, z.im, w.im)), 0};
    case IR_CONJ:
    case IR_NEGATE:
        return (struct pair){op == IR_CONJ ? z.re : op1(c, IR_NEGATE, z.re), op1(c, IR_NEGATE, z.im)};
    case IR_ADD:
    case IR_SUBTRACT:
        return sum(c, op, z, w);
    case IR_MULTIPLY:
        return product(c, z, w);
    case IR_DIVIDE:
        return quotient(c, z, w);
    case IR_POW:
        return power(c, z, w);
    default:
        return function(c, op, z);
    }
}
