/* Runs an unlowered program on ranges. */
#include <complex.h>

#include "kernels/reference/range.h"

/* A complex function's error is measured against the whole result's magnitude. */
enum { COMPLEX_ULPS = 32, BOX_SAMPLES = MAX_SAMPLES * MAX_SAMPLES + 1 };

#define ANY_BOX ((struct box){ANY_RANGE, ANY_RANGE})

static struct range combine(enum ir_op op, jm_type type, struct range x, struct range y) {
    return real_operation(op, type, (struct range[]){x, y}, 2);
}

static struct range negated(struct range x) {
    return (struct range){-x.high, -x.low, x.has_nan};
}

static long double complex complex_function(enum ir_op op, long double complex z, long double complex w) {
    static long double complex (*const functions[IR_END])(long double complex) = {
        [IR_SQRT] = csqrtl, [IR_EXP] = cexpl,     [IR_LOG] = clogl,     [IR_LOG10] = clog10l,
        [IR_SIN] = csinl,   [IR_COS] = ccosl,     [IR_TAN] = ctanl,     [IR_ASIN] = casinl,
        [IR_ACOS] = cacosl, [IR_ATAN] = catanl,   [IR_SINH] = csinhl,   [IR_COSH] = ccoshl,
        [IR_TANH] = ctanhl, [IR_ASINH] = casinhl, [IR_ACOSH] = cacoshl, [IR_ATANH] = catanhl,
        [IR_PROJ] = cprojl};
    return op == IR_DIVIDE ? z / w : op == IR_POW ? cpowl(z, w) : functions[op](z);
}

static long double box_magnitude(struct box z) {
    return fmaxl(range_magnitude(z.re), range_magnitude(z.im));
}

static long double box_width(struct box z) {
    return (z.re.high - z.re.low) + (z.im.high - z.im.low);
}

static bool is_finite(struct box z) {
    return !z.re.has_nan && !z.im.has_nan && isfinite(box_width(z));
}

/* Small enough that a function is close to linear on it. */
static bool is_narrow(enum ir_op op, struct box z) {
    long double scale = box_magnitude(z);
    return is_finite(z) && box_width(z) <= (op == IR_DIVIDE || scale < 1 ? scale : 1) / 64;
}

static int box_samples(struct box z, long double complex samples[BOX_SAMPLES]) {
    long double res[MAX_SAMPLES], ims[MAX_SAMPLES];
    int re_count = range_samples(z.re, 0, res), im_count = range_samples(z.im, 0, ims);
    for (int i = 0; i < re_count * im_count; i++)
        samples[i] = __builtin_complex(res[i / im_count], ims[i % im_count]);
    int count = re_count * im_count;
    /* Round a turning point the corners are all alike, and only the centre shows how far the function bends.
     */
    if (z.re.low < z.re.high || z.im.low < z.im.high)
        samples[count++] =
            __builtin_complex(z.re.low + (z.re.high - z.re.low) / 2, z.im.low + (z.im.high - z.im.low) / 2);
    return count;
}

static bool is_one_value(struct range x) {
    return range_is_point(x) || !range_has_numbers(x);
}

/* Annex G leaves some signs open, all of them beside a NaN or where an infinite angle is met. */
static struct range special_part(long double value, bool any_sign, jm_type type) {
    struct range range = any_sign ? range_union(range_of(value), range_of(-value)) : range_of(value);
    return range_rounded(range_widened(range, COMPLEX_ULPS * precision_of(type).ulp, 0), type);
}

/* A function of one argument that has an infinite or NaN part. */
static struct box special_value(enum ir_op op, jm_type type, struct box z) {
    long double re = z.re.has_nan ? NAN : z.re.low, im = z.im.has_nan ? NAN : z.im.low;
    long double complex value = complex_function(op, __builtin_complex(re, im), 0);
    bool has_angle = op == IR_EXP || (op >= IR_SIN && op <= IR_TAN) || (op >= IR_SINH && op <= IR_TANH);
    bool any_sign = isnan(re) || isnan(im) || isnan(creall(value)) || isnan(cimagl(value)) ||
                    (has_angle && isinf(re) && isinf(im));
    return (struct box){special_part(creall(value), any_sign, type),
                        special_part(cimagl(value), any_sign, type)};
}

/* Results that overflow are left open, as are quotients and powers of infinities and NaN. */
static struct box analytic(enum ir_op op, jm_type type, struct box z, struct box w) {
    if (op != IR_DIVIDE && op != IR_POW && !is_finite(z) && is_one_value(z.re) && is_one_value(z.im))
        return special_value(op, type, z);
    if (!(op == IR_DIVIDE ? is_finite(z) : is_narrow(op, z)) || !is_narrow(op, w))
        return ANY_BOX;
    long double complex zs[BOX_SAMPLES], ws[BOX_SAMPLES];
    int z_count = box_samples(z, zs), w_count = box_samples(w, ws);
    struct box result = {EMPTY_RANGE, EMPTY_RANGE};
    for (int i = 0; i < z_count * w_count; i++) {
        long double complex value = complex_function(op, zs[i / w_count], ws[i % w_count]);
        range_include(&result.re, creall(value));
        range_include(&result.im, cimagl(value));
    }
    struct precision precision = precision_of(type);
    long double relative = COMPLEX_ULPS * precision.ulp;
    if (op == IR_POW && z_count * w_count > 0)
        relative *= 1 + cabsl(ws[0] * clogl(zs[0]));
    long double error = relative * box_magnitude(result) + precision.smallest_normal + box_width(result);
    if (!is_finite(result) || !(relative < 0.1L) || box_magnitude(result) + error > precision.largest)
        return ANY_BOX;
    return (struct box){range_rounded(range_widened(result.re, 0, error), type),
                        range_rounded(range_widened(result.im, 0, error), type)};
}

static struct box complex_product(jm_type type, struct box z, struct box w) {
    return (struct box){combine(IR_SUBTRACT, type, combine(IR_MULTIPLY, type, z.re, w.re),
                                combine(IR_MULTIPLY, type, z.im, w.im)),
                        combine(IR_ADD, type, combine(IR_MULTIPLY, type, z.re, w.im),
                                combine(IR_MULTIPLY, type, z.im, w.re))};
}

/* + - * or /, of which one argument may be real. */
static struct box arithmetic(enum ir_op op, jm_type type, const struct box *x, const bool *is_complex) {
    struct box z = x[0], w = x[1];
    bool is_sum = op == IR_ADD || op == IR_SUBTRACT;
    if (is_complex[1] && op == IR_DIVIDE)
        return analytic(op, type, z, w);
    if (is_complex[0] && is_complex[1] && !is_sum)
        return complex_product(type, z, w);
    struct range re = combine(op, type, z.re, w.re);
    if (is_sum && !(is_complex[0] && is_complex[1]))
        return (struct box){re, is_complex[0] ? z.im : op == IR_ADD ? w.im : negated(w.im)};
    return (struct box){re, combine(op, type, is_complex[0] ? z.im : z.re, is_complex[1] ? w.im : w.re)};
}

static struct box complex_operation(enum ir_op op, jm_type type, const struct box *x,
                                    const bool *is_complex) {
    struct box z = x[0], w = x[1];
    switch (op) {
    case IR_REAL:
    case IR_IMAG:
        return (struct box){.re = op == IR_REAL ? z.re : z.im};
    case IR_ABS:
    case IR_ARG:
        return (struct box){.re = combine(op == IR_ABS ? IR_HYPOT : IR_ATAN2, type, z.im, z.re)};
    case IR_NORM:
        return (struct box){.re = complex_product(type, z, (struct box){z.re, negated(z.im)}).re};
    case IR_CONJ:
    case IR_NEGATE:
        return (struct box){op == IR_CONJ ? z.re : negated(z.re), negated(z.im)};
    case IR_EQUAL:
    case IR_NOT_EQUAL:
        return (struct box){.re = integer_operation(op == IR_EQUAL ? IR_AND : IR_OR, JM_S32,
                                                    range_compare(op, z.re, w.re),
                                                    range_compare(op, z.im, w.im))};
    case IR_ADD:
    case IR_SUBTRACT:
    case IR_MULTIPLY:
    case IR_DIVIDE:
        return arithmetic(op, type, x, is_complex);
    default:
        return op == IR_PROJ && is_finite(z) ? z : analytic(op, type, z, w);
    }
}

static struct box selected(struct range condition, struct box x, struct box y) {
    if (!range_holds(condition, 0))
        return x;
    return range_is_point(condition) ? y : (struct box){range_union(x.re, y.re), range_union(x.im, y.im)};
}

struct box evaluate(const struct ir_program *program, const struct ir_node *node, const struct box *values) {
    struct box x[3] = {0};
    bool is_complex[3] = {false};
    for (int i = 0; i < node->argument_count; i++) {
        is_complex[i] = type_is_complex(program->nodes[node->arguments[i]].type);
        x[i].re = values[node->arguments[i]].re;
        x[i].im = is_complex[i] ? values[node->arguments[i]].im : range_of(0);
    }
    if (node->op == IR_CONVERT)
        return (struct box){range_rounded(x[0].re, type_part(node->index)),
                            is_complex[0] ? range_rounded(x[0].im, type_part(node->index)) : x[0].im};
    if (node->op == IR_SELECT)
        return selected(x[0].re, x[1], x[2]);
    if (node->op == IR_COMPLEX)
        return (struct box){x[0].re, x[1].re};
    if (is_complex[0] || is_complex[1])
        return complex_operation(node->op, type_part(program->nodes[node->arguments[0]].type), x, is_complex);
    if (node->op >= IR_EQUAL && node->op <= IR_LESS_EQUAL)
        return (struct box){.re = range_compare(node->op, x[0].re, x[1].re)};
    if (type_is_integer(node->type))
        return (struct box){.re = integer_operation(node->op, node->type, x[0].re, x[1].re)};
    struct range arguments[] = {x[0].re, x[1].re, x[2].re};
    return (struct box){.re = real_operation(node->op, node->type, arguments, node->argument_count)};
}
