/* The table of the functions that are operations of the IR. The language, the back ends, the reference and
 * the conformance suite all read it. A function that can be written in these is a row in functions.c instead.
 *
 * A row is X(OP, name, argument count, domain), for the operation IR_OP on reals. operators.h defines the
 * domains. FLOATS also needs a case in complex.c, which writes the complex function in real operations. */
#pragma once

// clang-format off
/* Each back end and the reference define these. NaN gives NaN; silu and both gelus give -0 at -inf. */
#define OWN_FUNCTIONS(X) \
    X(SIGMOID, sigmoid, 1, REALS) X(SILU, silu, 1, REALS) X(GELU, gelu, 1, REALS) \
    X(GELU_TANH, gelu_tanh, 1, REALS)

/* C, CUDA and OpenCL C all have these, under the same name. */
#define MATH_FUNCTIONS(X) \
    X(SQRT, sqrt, 1, FLOATS) X(CBRT, cbrt, 1, REALS) \
    X(EXP, exp, 1, FLOATS) X(EXP2, exp2, 1, REALS) X(EXPM1, expm1, 1, REALS) \
    X(LOG, log, 1, FLOATS) X(LOG2, log2, 1, REALS) X(LOG10, log10, 1, FLOATS) X(LOG1P, log1p, 1, REALS) \
    X(SIN, sin, 1, FLOATS) X(COS, cos, 1, FLOATS) X(TAN, tan, 1, FLOATS) \
    X(ASIN, asin, 1, FLOATS) X(ACOS, acos, 1, FLOATS) X(ATAN, atan, 1, FLOATS) \
    X(SINH, sinh, 1, FLOATS) X(COSH, cosh, 1, FLOATS) X(TANH, tanh, 1, FLOATS) \
    X(ASINH, asinh, 1, FLOATS) X(ACOSH, acosh, 1, FLOATS) X(ATANH, atanh, 1, FLOATS) \
    X(ERF, erf, 1, REALS) X(ERFC, erfc, 1, REALS) X(TGAMMA, tgamma, 1, REALS) X(LGAMMA, lgamma, 1, REALS) \
    X(FLOOR, floor, 1, ROUNDED) X(CEIL, ceil, 1, ROUNDED) X(TRUNC, trunc, 1, ROUNDED) \
    X(ROUND, round, 1, ROUNDED) X(RINT, rint, 1, ROUNDED) \
    X(POW, pow, 2, FLOATS) X(ATAN2, atan2, 2, REALS) X(HYPOT, hypot, 2, REALS) \
    X(FMOD, fmod, 2, REALS) X(REMAINDER, remainder, 2, REALS) X(COPYSIGN, copysign, 2, REALS) \
    X(FMA, fma, 3, REALS)
// clang-format on

/* Calls a row's function on as many of the variables x, y and z as it takes. */
#define CALL_WITH_1(function) function(x)
#define CALL_WITH_2(function) function(x, y)
#define CALL_WITH_3(function) function(x, y, z)
