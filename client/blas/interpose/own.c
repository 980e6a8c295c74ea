#include "client/blas/interpose/own.h"

#include <stdio.h>
#include <unistd.h>

#include "client/blas/interpose/binding.h"

_Thread_local bool own_has_thread;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names. */

/* No routine has more than four options. A length that it does not expect does no harm. */
#define FORTRAN_TYPE(type, name) by_address,
#define FORTRAN_VALUE(type, name) call->name,
#define DEFINE_FORTRAN(unused, name, kind, type, ...)                                                     \
    static void fortran_##name(void *function, const struct call *call) {                                 \
        ((void (*)(kind##_ARGUMENTS(FORTRAN_TYPE, __VA_ARGS__) size_t, size_t, size_t, size_t))function)( \
            kind##_ARGUMENTS(FORTRAN_VALUE, __VA_ARGS__) 1, 1, 1, 1);                                     \
    }

#define CBLAS_TYPE(type, name) , type
#define CBLAS_VALUE(type, name) \
    , _Generic((type)0, by_address : call->name, default : *(const type *)call->name)
#define DEFINE_CBLAS(unused, name, kind, type, ...)                          \
    static void c_##name(void *function, const struct call *call) {          \
        ((void (*)(int kind##_ARGUMENTS(CBLAS_TYPE, __VA_ARGS__)))function)( \
            call->order kind##_ARGUMENTS(CBLAS_VALUE, __VA_ARGS__));         \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

EACH_ROUTINE(DEFINE_FORTRAN, )
EACH_BLAS_ROUTINE(DEFINE_CBLAS, )

#define CALLER(prefix, name, ...) [ROUTINE_##name] = prefix##name,
static void (*const callers[2][ROUTINE_COUNT])(void *function, const struct call *call) = {
    {EACH_ROUTINE(CALLER, fortran_)}, {EACH_BLAS_ROUTINE(CALLER, c_)}};

static void pass_on(const struct call *call, bool wholly) {
    struct binding spare;
    void *function = binding_for(call, &spare)->function;
    if (!function) {
        char symbol[SYMBOL_TEXT];
        fprintf(stderr, "jmblas: the program has no BLAS or LAPACK of its own with %s; link it with one\n",
                symbol_of(call, symbol));
        _exit(127);
    }
    bool had_thread = own_has_thread;
    own_has_thread = had_thread || wholly;
    callers[call->origin.cblas][call->routine](function, call);
    own_has_thread = had_thread;
}

void own_call(const struct call *call) {
    pass_on(call, call->origin.cblas);
}

void own_call_wholly(const struct call *call) {
    pass_on(call, true);
}

static int64_t run_request(const void *origin, const struct request *request) {
    struct arguments arguments;
    struct call call = call_from_request(*(const struct origin *)origin, request, &arguments);
    struct binding spare;
    /* A product is what is left of the program's own call, which must not be dropped. */
    if (request->kind > HERK && !binding_for(&call, &spare)->function)
        return -1;
    own_call_wholly(&call);
    return read_integer(&arguments.info, sizeof(int32_t));
}

struct library own_library(const struct origin *origin) {
    return (struct library){run_request, origin};
}
