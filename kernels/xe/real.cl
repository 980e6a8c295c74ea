/* The IR's operations on the type REAL. Included once for float and once for double. */

/* x * share, where a share that has vanished gives a zero of x's sign even at infinity. */
INLINE OVERLOADED REAL gated(REAL x, REAL share) {
    return share == 0 ? copysign(share, x) : x * share;
}

INLINE OVERLOADED REAL sigmoid(REAL x) {
    REAL small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

#define FUNCTION(name, result) \
    case IR_##name:            \
        return MAY_CALL(IR_##name, sizeof(REAL)) ? result : NAN
#define MATH_FUNCTION(OP, name, count, domain) FUNCTION(OP, CALL_WITH_##count(name));

INLINE OVERLOADED REAL calculate(int op, REAL x, REAL y, REAL z) {
    switch (op) {
        // clang-format off
    case IR_NEGATE: return -x;
    case IR_ABS: return fabs(x);
    case IR_ADD: return x + y;
    case IR_SUBTRACT: return x - y;
    case IR_MULTIPLY: return x * y;
    case IR_DIVIDE: return x / y;
    case IR_MIN: return x < y || x != x ? x : y;
    case IR_MAX: return x > y || x != x ? x : y;
    FUNCTION(SIGMOID, sigmoid(x));
    FUNCTION(SILU, gated(x, sigmoid(x)));
    FUNCTION(GELU, gated(x, erfc(x * LITERAL(-0.70710678118654752)) * LITERAL(0.5)));
    FUNCTION(GELU_TANH, gated(x, sigmoid(x * LITERAL(1.5957691216057307) * (1 + LITERAL(0.044715) * x * x))));
    MATH_FUNCTIONS(MATH_FUNCTION)
    default: return NAN;
        // clang-format on
    }
}

INLINE OVERLOADED value real_operation(int op, REAL x, REAL y, REAL z) {
    if (op >= IR_EQUAL && op <= IR_LESS_EQUAL)
        return op == IR_EQUAL ? x == y : op == IR_NOT_EQUAL ? x != y : op == IR_LESS ? x < y : x <= y;
    return value_of(calculate(op, x, y, z));
}

#undef FUNCTION
#undef REAL
#undef LITERAL
