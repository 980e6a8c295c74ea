/* Everything that libjmblas exports: each routine under each family's Fortran name, and BLAS's under its
 * CBLAS name too. */
#include "client/blas/interpose/dispatch.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types, names and parameter lists. */
#define EXPORT(symbol, parameters, ...)                            \
    __attribute__((visibility("default"))) void symbol parameters; \
    void symbol parameters {                                       \
        dispatch(&(struct call){__VA_ARGS__});                     \
    }

#define FROM(family, cblas) .origin = {__builtin_return_address(0), family, cblas}

/* Fortran's hidden string lengths are not declared, because many C callers leave them out. */
#define FORTRAN_PARAMETER(type, name) , by_address name
#define FORTRAN_FIELD(type, name) , .name = name
#define EXPORT_FORTRAN(family, prefix, suffix, width, name, kind, type, ...)                           \
    EXPORT(prefix##name##_##suffix, (WITHOUT_FIRST(kind##_ARGUMENTS(FORTRAN_PARAMETER, __VA_ARGS__))), \
           FROM(family, false), ROUTINE_##name kind##_ARGUMENTS(FORTRAN_FIELD, __VA_ARGS__))

/* A CBLAS size of either width has a register or 8 bytes of stack, and all of that is passed on. */
#define CBLAS_PARAMETER(type, name) , type name
#define CBLAS_FIELD(type, name) , .name = _Generic(name, by_address : name, default : &name)
#define EXPORT_CBLAS(family, prefix, suffix, width, name, kind, type, ...)                           \
    EXPORT(prefix##cblas_##name##suffix, (int order kind##_ARGUMENTS(CBLAS_PARAMETER, __VA_ARGS__)), \
           FROM(family, true), ROUTINE_##name, order kind##_ARGUMENTS(CBLAS_FIELD, __VA_ARGS__))
/* NOLINTEND(bugprone-macro-parentheses) */

#define EXPORT_FAMILY(...)                         \
    EACH_BLAS_ROUTINE(EXPORT_FORTRAN, __VA_ARGS__) \
    EACH_BLAS_ROUTINE(EXPORT_CBLAS, __VA_ARGS__)   \
    EACH_LAPACK_ROUTINE(EXPORT_FORTRAN, __VA_ARGS__)

EACH_FAMILY(EXPORT_FAMILY)
