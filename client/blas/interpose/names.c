/* Everything that libjmblas exports: each routine under each family's Fortran name, and level 3's under its
 * CBLAS name too. */
#include "client/blas/interpose/binding.h"
#include "client/blas/interpose/dispatch.h"
#include "client/blas/interpose/transposition.h"
#include "client/blas/runtime/settings.h"

static inline bool is_below(by_address size, uint32_t bound) {
    return !size || (uint32_t)read_integer(size, sizeof(int32_t)) < bound;
}

/* The program's own function, if the call is so small that even describing it would count. Inlined, `call`
 * dissolves into the arguments. A 64-bit size that only looks small does no harm, since the call then stays.
 */
static inline __attribute__((always_inline)) void *shortcut(struct call call, enum kind kind) {
    struct binding *binding = binding_known(call.origin, call.routine);
    if (!binding) /* and the settings may not have been read */
        return NULL;
    uint32_t bound = kind == COPY ? SHORTEST_SHARED_COPY : settings.small_side;
    return is_below(call.m, bound) && is_below(call.n, bound) && is_below(call.k, bound) ? binding->function
                                                                                         : NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types, names and parameter lists. */
#define EXPORT(symbol, kind, parameters, own_parameters, arguments, ...)        \
    __attribute__((visibility("default"))) void symbol parameters;              \
    void symbol parameters {                                                    \
        void(*own) own_parameters = shortcut((struct call){__VA_ARGS__}, kind); \
        if (own)                                                                \
            own arguments;                                                      \
        else                                                                    \
            dispatch(&(struct call){__VA_ARGS__});                              \
    }

#define FROM(family, cblas) .origin = {__builtin_return_address(0), family, cblas}
#define ARGUMENT(type, name) , name

/* Fortran's hidden string lengths are not declared, because many C callers leave them out. */
#define FORTRAN_PARAMETER(type, name) , by_address name
#define FORTRAN_FIELD(type, name) , .name = name
#define EXPORT_FORTRAN(family, prefix, suffix, width, name, kind, type, ...)                               \
    EXPORT(                                                                                                \
        prefix##name##_##suffix, kind, (WITHOUT_FIRST(kind##_ARGUMENTS(FORTRAN_PARAMETER, __VA_ARGS__))),  \
        (WITHOUT_FIRST(kind##_ARGUMENTS(FORTRAN_PARAMETER, __VA_ARGS__)), size_t, size_t, size_t, size_t), \
        (WITHOUT_FIRST(kind##_ARGUMENTS(ARGUMENT, __VA_ARGS__)), 1, 1, 1, 1), FROM(family, false),         \
        ROUTINE_##name kind##_ARGUMENTS(FORTRAN_FIELD, __VA_ARGS__))

/* With no strings' lengths to add, the shortcut is a jump. NumPy makes two of these calls for each column. */
#define COPY_PARAMETERS (WITHOUT_FIRST(COPY_ARGUMENTS(FORTRAN_PARAMETER, )))
#define EXPORT_COPY(family, prefix, suffix, width, name, ...)                \
    EXPORT(prefix##name##_##suffix, COPY, COPY_PARAMETERS, COPY_PARAMETERS,  \
           (WITHOUT_FIRST(COPY_ARGUMENTS(ARGUMENT, ))), FROM(family, false), \
           ROUTINE_##name COPY_ARGUMENTS(FORTRAN_FIELD, ))

/* A CBLAS size of either width has a register or 8 bytes of stack, and all of that is passed on. */
#define CBLAS_PARAMETER(type, name) , type name
#define CBLAS_FIELD(type, name) , .name = _Generic(name, by_address : name, default : &(type){name})
#define EXPORT_CBLAS(family, prefix, suffix, width, name, kind, type, ...)                                 \
    EXPORT(prefix##cblas_##name##suffix, kind, (int order kind##_ARGUMENTS(CBLAS_PARAMETER, __VA_ARGS__)), \
           (int kind##_ARGUMENTS(CBLAS_PARAMETER, __VA_ARGS__)),                                           \
           (order kind##_ARGUMENTS(ARGUMENT, __VA_ARGS__)), FROM(family, true), ROUTINE_##name,            \
           order kind##_ARGUMENTS(CBLAS_FIELD, __VA_ARGS__))
/* NOLINTEND(bugprone-macro-parentheses) */

#define EXPORT_FAMILY(...)                           \
    EACH_BLAS_ROUTINE(EXPORT_FORTRAN, __VA_ARGS__)   \
    EACH_BLAS_ROUTINE(EXPORT_CBLAS, __VA_ARGS__)     \
    EACH_LAPACK_ROUTINE(EXPORT_FORTRAN, __VA_ARGS__) \
    EACH_COPY_ROUTINE(EXPORT_COPY, __VA_ARGS__)

EACH_FAMILY(EXPORT_FAMILY)
