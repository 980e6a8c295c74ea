#include "kernels/expr/operators.h"

#include "kernels/expr/conversions.h"
#include "kernels/expr/integers.h"
#include "proto/arithmetic.h"

static const struct binary_operator binary_operators[] = {
    {"*", 10, IR_MULTIPLY, NUMBERS, ARITHMETIC},
    {"/", 10, IR_DIVIDE, FLOATS, ARITHMETIC},
    {"%", 10, IR_MODULO, ORDERED, ARITHMETIC},
    {"+", 9, IR_ADD, NUMBERS, ARITHMETIC},
    {"-", 9, IR_SUBTRACT, NUMBERS, ARITHMETIC},
    {"<<", 8, IR_SHIFT_LEFT, INTEGERS, ARITHMETIC},
    {">>", 8, IR_SHIFT_RIGHT, INTEGERS, ARITHMETIC},
    {"<", 7, IR_LESS, ORDERED, COMPARISON},
    {"<=", 7, IR_LESS_EQUAL, ORDERED, COMPARISON},
    {">", 7, IR_LESS, ORDERED, MIRRORED_COMPARISON},
    {">=", 7, IR_LESS_EQUAL, ORDERED, MIRRORED_COMPARISON},
    {"==", 6, IR_EQUAL, NUMBERS, COMPARISON},
    {"!=", 6, IR_NOT_EQUAL, NUMBERS, COMPARISON},
    {"&", 5, IR_AND, INTEGERS, ARITHMETIC},
    {"^", 4, IR_XOR, INTEGERS, ARITHMETIC},
    {"|", 3, IR_OR, INTEGERS, ARITHMETIC},
    {"&&", 2, IR_AND, ORDERED, LOGICAL},
    {"||", 1, IR_OR, ORDERED, LOGICAL},
};

const struct binary_operator *binary_operator_of(const struct token *token) {
    if (token->kind == TOKEN_SYMBOL)
        for (size_t i = 0; i < sizeof binary_operators / sizeof *binary_operators; i++)
            if (token_is(token, binary_operators[i].symbol))
                return &binary_operators[i];
    return NULL;
}

bool check_domain(struct compiler *compiler, enum domain domain, const struct value *values, int count) {
    const struct token *subject = &compiler->subject;
    for (int i = 0; i < count; i++) {
        jm_type type = value_type(compiler, values[i]);
        if (type_is_complex(type) && domain != NUMBERS && domain != FLOATS)
            lexer_fail(&compiler->lexer, subject->text, "%s '%.*s' is not defined for complex values",
                       subject->kind == TOKEN_NAME ? "function" : "operator", SPELLING(subject));
    }
    for (int i = 0; i < count; i++)
        if (domain == INTEGERS && type_is_real(value_type(compiler, values[i])))
            lexer_fail(&compiler->lexer, subject->text, "operator '%.*s' needs integers, not a real value%s",
                       SPELLING(subject), subject->text[0] == '^' ? ": for a power, use pow()" : "");
    return !compiler->lexer.failed;
}

static bool is_integer_literal(const struct compiler *compiler, struct value value, __int128 *exact) {
    const struct ir_node *node = &compiler->builder.nodes[value.node];
    *exact = node->type == JM_U64 ? (__int128)node->value.u64 : node->value.s64;
    return value.is_weak && node->op == IR_CONSTANT && type_is_integer(node->type);
}

static __int128 product_or_too_large(__int128 x, __int128 y) {
    __int128 product = 0;
    return __builtin_mul_overflow(x, y, &product) ? (__int128)1 << 64 : product;
}

/* Literals combine exactly, so that the result is again a literal that fits the narrowest type it can. */
static __int128 fold_integers(enum ir_op op, __int128 x, __int128 y) {
    int count = y < 0 || y > 64 ? 64 : (int)y;
    switch (op) {
    case IR_NEGATE:
        return -x;
    case IR_ABS:
        return x < 0 ? -x : x;
    case IR_NOT:
        return ~x;
    case IR_ADD:
        return x + y;
    case IR_SUBTRACT:
        return x - y;
    case IR_MULTIPLY:
        return product_or_too_large(x, y);
    case IR_DIVIDE:
        return y ? x / y : 0;
    case IR_MODULO:
        return y ? x % y : 0;
    case IR_MIN:
        return MIN(x, y);
    case IR_MAX:
        return MAX(x, y);
    case IR_AND:
        return x & y;
    case IR_OR:
        return x | y;
    case IR_XOR:
        return x ^ y;
    case IR_SHIFT_LEFT:
        return y < 0 ? 0 : product_or_too_large(x, (__int128)1 << count);
    default:
        return x >> count;
    }
}

static struct value result_of(const struct compiler *compiler, enum ir_op op, node_id node, jm_type type,
                              const struct value *values, int count) {
    struct value result = strong_value(node, type);
    bool all_weak = true, all_fit_u64 = true;
    for (int i = 0; i < count; i++) {
        all_weak &= values[i].is_weak;
        all_fit_u64 &= value_fits(values[i], JM_U64);
    }
    if (!all_weak && type_is_integer(type))
        return integer_result(compiler, op, node, values, count);
    result.is_weak = all_weak;
    if (all_fit_u64 && type_is_integer(type) && op != IR_NEGATE)
        result.fits |= FITS_U64;
    return result;
}

struct value operate(struct compiler *compiler, enum ir_op op, enum domain domain, const struct value *values,
                     int count) {
    if (!check_domain(compiler, domain, values, count))
        return values[0];
    bool all_integers = true;
    for (int i = 0; i < count; i++)
        all_integers &= type_is_integer(value_type(compiler, values[i]));
    if (all_integers && domain == ROUNDED)
        return values[0];
    bool becomes_real = all_integers && (domain == REALS || domain == FLOATS);
    __int128 x = 0, y = 0;
    if (!becomes_real && is_integer_literal(compiler, values[0], &x) &&
        is_integer_literal(compiler, values[count - 1], &y))
        return integer_literal(compiler, fold_integers(op, x, y));

    jm_type type = becomes_real   ? JM_F64
                   : all_integers ? integer_type(compiler, op, values, count)
                                  : common_type(compiler, values, count);
    struct ir_node node = {.op = op == IR_MODULO && type_is_real(type) ? IR_FMOD : op, .type = type};
    for (int i = 0; i < count; i++) {
        bool is_complex = type_is_complex(value_type(compiler, values[i]));
        node.arguments[i] = node_as(compiler, values[i], is_complex ? type : type_part(type));
    }
    if (op == IR_COMPLEX)
        node.type = complex_of(type);
    if (op == IR_ABS || op == IR_REAL || op == IR_IMAG || op == IR_ARG || op == IR_NORM)
        node.type = type_part(type);
    return result_of(compiler, op, build(&compiler->builder, node), node.type, values, count);
}

struct value operate_on_two(struct compiler *compiler, enum ir_op op, enum domain domain, struct value x,
                            struct value y) {
    return operate(compiler, op, domain, (struct value[]){x, y}, 2);
}

/* No type holds both a u64 and a signed value, so the sign is tested first. */
static struct value compare_mixed_signs(struct compiler *compiler, enum ir_op op, struct value x,
                                        struct value y) {
    bool left_is_signed = !value_fits(x, JM_U64);
    bool answer = op == IR_NOT_EQUAL || (op != IR_EQUAL && left_is_signed);
    struct value negative =
        compare_as(compiler, IR_LESS, JM_S64, left_is_signed ? x : y, zero_value(compiler, JM_S64));
    node_id if_negative = node_as(compiler, integer_literal(compiler, answer), JM_S32);
    struct value result = compare_as(compiler, op, JM_U64, x, y);
    result.node = build_op(&compiler->builder, IR_SELECT, JM_S32, negative.node, if_negative, result.node);
    return result;
}

struct value compare(struct compiler *compiler, enum ir_op op, struct value x, struct value y) {
    if (x.fits && y.fits && !(x.fits & y.fits))
        return compare_mixed_signs(compiler, op, x, y);
    return compare_as(compiler, op, common_type(compiler, (struct value[]){x, y}, 2), x, y);
}

struct value select_value(struct compiler *compiler, struct value condition, struct value x, struct value y) {
    if (!check_domain(compiler, ORDERED, &condition, 1))
        return x;
    if (value_type(compiler, condition) != JM_S32)
        condition = is_true(compiler, condition);
    struct value arms[] = {x, y};
    jm_type type = common_type(compiler, arms, 2);
    node_id chosen = node_as(compiler, x, type), other = node_as(compiler, y, type);
    struct value result = result_of(
        compiler, IR_SELECT, build_op(&compiler->builder, IR_SELECT, type, condition.node, chosen, other),
        type, arms, 2);
    if (result.is_weak || type == JM_S32)
        result.fits |= x.fits & y.fits;
    if (result.is_weak && value_fits(result, JM_S32))
        result.element = JM_S32;
    return result;
}

/* A signed count must not turn a u64 into an s64. */
static struct value unsigned_count(struct compiler *compiler, struct value count) {
    struct value negative = compare(compiler, IR_LESS, count, integer_literal(compiler, 0));
    return cast_value(compiler, select_value(compiler, negative, integer_literal(compiler, 64), count),
                      JM_U64);
}

struct value apply_binary(struct compiler *compiler, const struct binary_operator *binary, struct value x,
                          struct value y) {
    if (!check_domain(compiler, binary->domain, (struct value[]){x, y}, 2))
        return x;
    if (binary->kind == COMPARISON)
        return compare(compiler, binary->op, x, y);
    if (binary->kind == MIRRORED_COMPARISON)
        return compare(compiler, binary->op, y, x);
    if (binary->kind == LOGICAL) {
        struct value left = is_true(compiler, x), right = is_true(compiler, y);
        return operate_on_two(compiler, binary->op, INTEGERS, left, right);
    }
    bool may_reach_top_bit = binary->op == IR_SHIFT_LEFT && compiler->width == FOR_U64;
    if (may_reach_top_bit && !(x.is_weak && y.is_weak) && none_negative(compiler, &x, 1))
        x = cast_value(compiler, x, JM_U64);
    bool is_shift = binary->op == IR_SHIFT_LEFT || binary->op == IR_SHIFT_RIGHT;
    if (is_shift && value_type(compiler, x) == JM_U64 && !value_fits(y, JM_U64))
        y = unsigned_count(compiler, y);
    return operate_on_two(compiler, binary->op, binary->domain, x, y);
}

/* A bool, a u8 and a u16 are held in an s32, of which only their own bits flip. */
static struct value complement(struct compiler *compiler, struct value x) {
    if (x.element != JM_BOOL && !x.unsigned_size)
        return operate(compiler, IR_NOT, INTEGERS, &x, 1);
    int mask = x.element == JM_BOOL ? 1 : (1 << 8 * x.unsigned_size) - 1;
    x.node = operate_on_two(compiler, IR_XOR, INTEGERS, x, integer_literal(compiler, mask)).node;
    return x;
}

struct value apply_unary(struct compiler *compiler, char symbol, struct value x) {
    if (symbol == '-')
        return operate(compiler, IR_NEGATE, NUMBERS, &x, 1);
    if (symbol == '~')
        return complement(compiler, x);
    if (symbol == '!' && check_domain(compiler, ORDERED, &x, 1))
        return compare(compiler, IR_EQUAL, x, integer_literal(compiler, 0));
    return x;
}
