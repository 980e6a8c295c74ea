/* Operators that work on each element by itself. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "client/onnx/operators/family.h"

#define FOLDER(name, expression)                                                                \
    static long double fold_##name(long double x, long double u, long double v, jm_type type) { \
        (void)u, (void)v, (void)type;                                                           \
        return expression;                                                                      \
    }
#define WRAPPING(sign) \
    (type_is_real(type) ? x sign u : (int64_t)((uint64_t)(int64_t)x sign(uint64_t)(int64_t) u))

// clang-format off
FOLDER(same, x)
FOLDER(add, WRAPPING(+))
FOLDER(subtract, WRAPPING(-))
FOLDER(multiply, WRAPPING(*))
FOLDER(divide, type_is_real(type) ? x / u : u ? (x - fmodl(x, u)) / u : 0)
FOLDER(fmod, u || type_is_real(type) ? fmodl(x, u) : 0)
FOLDER(modulo, u ? fmodl(fmodl(x, u) + u, u) : 0)
FOLDER(negate, -x)
FOLDER(abs, fabsl(x))
FOLDER(sqrt, sqrtl(x))
FOLDER(reciprocal, 1 / x)
FOLDER(pow, powl(x, u))
FOLDER(floor, floorl(x))
FOLDER(ceil, ceill(x))
FOLDER(min, x < u || isnan(x) ? x : u)
FOLDER(max, x > u || isnan(x) ? x : u)
FOLDER(equal, x == u)
FOLDER(less, x < u)
FOLDER(at_most, x <= u)
FOLDER(greater, x > u)
FOLDER(at_least, x >= u)
FOLDER(not, !x)
FOLDER(and, x && u)
FOLDER(or, x || u)
FOLDER(choose, x ? u : v)
// clang-format on

/* The attributes follow the inputs, in the table's order. */
static jm_status each(struct builder *builder, const struct value *in, struct value *out) {
    const struct operation *operation = builder->node->operation;
    struct value inputs[MIN_SLOTS];
    int count = (int)builder->node->input_count, length;
    memcpy(inputs, in, sizeof inputs);
    char name[32];
    for (const char *names = operation->attributes; names && sscanf(names, "%31s%n", name, &length) == 1;
         names += length)
        if (!(inputs[count++] = attribute_value(builder->node, name)).origin)
            return REFUSE("it lacks the attribute %s", name);
    return apply_to_each(builder, operation->program, operation->fold, inputs, count, out);
}

static jm_status chain(struct builder *builder, const struct value *in, struct value *out) {
    const struct operation *operation = builder->node->operation;
    *out = in[0];
    for (size_t i = 1; !builder->status && i < builder->node->input_count; i++)
        apply_to_each(builder, operation->program, operation->fold, VALUES(*out, in[i]), 2, out);
    return builder->status;
}

static jm_status mean(struct builder *builder, const struct value *in, struct value *out) {
    struct value count = new_number(builder, JM_F64, builder->node->input_count, true);
    return chain(builder, in, out) ? builder->status
                                   : apply_to_each(builder, "y = $0 / $1", NULL, VALUES(*out, count), 2, out);
}

static jm_status clip(struct builder *builder, const struct value *in, struct value *out) {
    struct value low = input_or_attribute(builder, in[1], "min"),
                 high = input_or_attribute(builder, in[2], "max");
    *out = in[0];
    if (low.origin)
        apply_to_each(builder, "y = max($0, $1)", fold_max, VALUES(*out, low), 2, out);
    if (high.origin && !builder->status)
        apply_to_each(builder, "y = min($0, $1)", fold_min, VALUES(*out, high), 2, out);
    return builder->status;
}

static jm_status divide(struct builder *builder, const struct value *in, struct value *out) {
    const char *program = type_is_real(in->type) ? "y = $0 / $1" : "y = div($0, $1)";
    return apply_to_each(builder, program, fold_divide, in, 2, out);
}

static jm_status power(struct builder *builder, const struct value *in, struct value *out) {
    long double exponent = in[1].is_fixed && is_uniform(in[1]) ? number_at(in[1], 0) : 0;
    const char *program = exponent == 2   ? "y = $0 * $0"
                          : exponent == 3 ? "y = $0 * $0 * $0"
                                          : "y = pow($0, $1)";
    return apply_to_each(builder, program, fold_pow, in, 2, out);
}

static jm_status modulo(struct builder *builder, const struct value *in, struct value *out) {
    if (attribute_integer(builder->node, "fmod", 0))
        return apply_to_each(builder, "y = $0 % $1", fold_fmod, in, 2, out);
    return apply_to_each(builder, "r = $0 % $1; y = r != 0 && (r < 0) != ($1 < 0) ? r + $1 : r", fold_modulo,
                         in, 2, out);
}

static const char *modulo_objection(const struct node *node) {
    return type_is_real(node->inputs[0]->type) && !attribute_integer(node, "fmod", 0) ? "fmod is 0 for reals"
                                                                                      : NULL;
}

static jm_status gelu(struct builder *builder, const struct value *in, struct value *out) {
    const char *form = attribute_text(builder->node, "approximate");
    bool is_tanh = form && strcmp(form, "tanh") == 0;
    return apply_to_each(builder, is_tanh ? "y = gelu_tanh($0)" : "y = gelu($0)", NULL, in, 1, out);
}

static jm_status add_bias_first(struct builder *builder, const struct value *in, struct value *out) {
    *out = in[0];
    if (in[1].origin && apply_to_each(builder, "y = $0 + $1", NULL, in, 2, out))
        return builder->status;
    return apply_to_each(builder, builder->node->operation->program, NULL, VALUES(*out), 1, out);
}

/* A store would round and saturate, where ONNX truncates and wraps. */
static jm_status cast(struct builder *builder, const struct value *in, struct value *out) {
    jm_type from = in->type, to = out->type;
    if (from == to) {
        *out = *in;
        return JM_OK;
    }
    char program[128] = "y = $0";
    int bits = 8 * type_size(to);
    const char *whole = type_is_real(from) ? "trunc($0)" : "$0";
    if (type_is_integer(to) && bits == 64) {
        snprintf(program, sizeof program, "y = %s", whole);
    } else if (type_is_integer(to) && from != JM_BOOL) {
        int64_t half = type_is_unsigned(to) ? 0 : INT64_C(1) << (bits - 1);
        snprintf(program, sizeof program, "y = ((s64(%s) + %" PRId64 ") & %" PRId64 ") - %" PRId64, whole,
                 half, (INT64_C(1) << bits) - 1, half);
    }
    return apply_to_each(builder, program, fold_same, in, 1, out);
}

#define NUMBERS (REALS | WIDE_INTEGERS)
#define FOLDING(folder) .folding = FOLDS_VALUES, .fold = fold_##folder
#define FUNCTION(name, function) \
    { name, each, REALS, .program = "y = " #function "($0)" }

// clang-format off
const struct operation elementwise_operations[] = {
    {"Add", each, NUMBERS, NULL, "y = $0 + $1", FOLDING(add)},
    {"Sub", each, NUMBERS, NULL, "y = $0 - $1", FOLDING(subtract)},
    {"Mul", each, NUMBERS, NULL, "y = $0 * $1", FOLDING(multiply)},
    {"Div", divide, NUMBERS, FOLDING(divide)},
    {"Mod", modulo, REALS | INTEGERS, "fmod", FOLDING(modulo), .objection = modulo_objection},
    {"Pow", power, REALS, FOLDING(pow)},
    {"Neg", each, NUMBERS, NULL, "y = -$0", FOLDING(negate)},
    {"Abs", each, NUMBERS, NULL, "y = abs($0)", FOLDING(abs)},
    {"Sqrt", each, REALS, NULL, "y = sqrt($0)", FOLDING(sqrt)},
    {"Reciprocal", each, REALS, NULL, "y = 1 / $0", FOLDING(reciprocal)},
    {"Floor", each, REALS, NULL, "y = floor($0)", FOLDING(floor)},
    {"Ceil", each, REALS, NULL, "y = ceil($0)", FOLDING(ceil)},
    {"Sign", each, REALS | INTEGERS, .program = "y = $0 > 0 ? 1 : $0 < 0 ? -1 : $0"},
    {"Sum", chain, REALS, NULL, "y = $0 + $1", FOLDING(add)},
    {"Mean", mean, REALS, .program = "y = $0 + $1"},
    {"Min", chain, REALS | INTEGERS, NULL, "y = min($0, $1)", FOLDING(min)},
    {"Max", chain, REALS | INTEGERS, NULL, "y = max($0, $1)", FOLDING(max)},
    {"Clip", clip, REALS | INTEGERS, "min max", .folding = FOLDS_VALUES},
    {"Cast", cast, ANY_TYPE, "to saturate round_mode", .folding = FOLDS_VALUES},
    {"CastLike", cast, ANY_TYPE, .attributes = "saturate round_mode"},

    {"Equal", each, ANY_TYPE, NULL, "y = $0 == $1", FOLDING(equal)},
    {"Less", each, ANY_TYPE, NULL, "y = $0 < $1", FOLDING(less)},
    {"LessOrEqual", each, ANY_TYPE, NULL, "y = $0 <= $1", FOLDING(at_most)},
    {"Greater", each, ANY_TYPE, NULL, "y = $0 > $1", FOLDING(greater)},
    {"GreaterOrEqual", each, ANY_TYPE, NULL, "y = $0 >= $1", FOLDING(at_least)},
    {"Not", each, TRUTHS, NULL, "y = !$0", FOLDING(not)},
    {"And", each, TRUTHS, NULL, "y = $0 && $1", FOLDING(and)},
    {"Or", each, TRUTHS, NULL, "y = $0 || $1", FOLDING(or)},
    {"Xor", each, TRUTHS, .program = "y = $0 != $1"},
    {"Where", each, TRUTHS, NULL, "y = $0 ? @1 : @2", FOLDING(choose)},
    {"IsInf", each, REALS, "detect_negative detect_positive", .program = "y = isinf($0) && ($0 < 0 ? $1 : $2)"},
    {"BitwiseAnd", each, INTEGERS, .program = "y = $0 & $1"},
    {"BitwiseOr", each, INTEGERS, .program = "y = $0 | $1"},
    {"BitwiseXor", each, INTEGERS, .program = "y = $0 ^ $1"},
    {"BitwiseNot", each, INTEGERS, .program = "y = ~@0"},

    FUNCTION("IsNaN", isnan), FUNCTION("Round", rint), FUNCTION("Exp", exp), FUNCTION("Log", log),
    FUNCTION("Sin", sin), FUNCTION("Cos", cos), FUNCTION("Tan", tan),
    FUNCTION("Asin", asin), FUNCTION("Acos", acos), FUNCTION("Atan", atan),
    FUNCTION("Sinh", sinh), FUNCTION("Cosh", cosh), FUNCTION("Tanh", tanh),
    FUNCTION("Asinh", asinh), FUNCTION("Acosh", acosh), FUNCTION("Atanh", atanh),
    FUNCTION("Erf", erf), FUNCTION("Sigmoid", sigmoid), FUNCTION("com.microsoft.Gelu", gelu),

    {"Gelu", gelu, REALS, .attributes = "approximate"},
    {"com.microsoft.BiasGelu", add_bias_first, REALS, .program = "y = gelu($0)"},
    {"com.microsoft.FastGelu", add_bias_first, REALS, .program = "y = gelu_tanh($0)"},
    {"com.microsoft.QuickGelu", each, REALS, "alpha", .program = "y = $0 * sigmoid($1 * $0)"},
    {"Swish", each, REALS, "alpha", .program = "y = $0 * sigmoid($1 * $0)"},
    {"Relu", each, REALS | INTEGERS, .program = "y = relu($0)"},
    {"PRelu", each, REALS, .program = "y = $0 < 0 ? $1 * $0 : $0"},
    {"LeakyRelu", each, REALS, "alpha", .program = "y = $0 < 0 ? $1 * $0 : $0"},
    {"ThresholdedRelu", each, REALS, "alpha", .program = "y = $0 > $1 ? $0 : 0"},
    {"Elu", each, REALS, "alpha", .program = "y = $0 < 0 ? $1 * expm1($0) : $0"},
    {"Celu", each, REALS, "alpha", .program = "y = max($0, 0) + min($1 * expm1($0 / $1), 0)"},
    {"Selu", each, REALS, "alpha gamma", .program = "y = $2 * ($0 > 0 ? $0 : $1 * expm1($0))"},
    {"HardSigmoid", each, REALS, "alpha beta", .program = "y = clamp($1 * $0 + $2, 0, 1)"},
    {"HardSwish", each, REALS, .program = "y = $0 * clamp($0 / 6 + 0.5, 0, 1)"},
    {"Softplus", each, REALS, .program = "y = max($0, 0) + log1p(exp(-abs($0)))"},
    {"Softsign", each, REALS, .program = "y = $0 / (1 + abs($0))"},
    {"Mish", each, REALS, .program = "y = $0 * tanh(log1p(exp($0)))"},
    {0}};
// clang-format on
