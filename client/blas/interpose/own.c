#include "client/blas/interpose/own.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What a name means to the callers from `start` to `end`. One process can hold several private BLAS. */
struct binding {
    uintptr_t start, end;
    void *function;
    struct binding *next;
    atomic_int width; /* of its integers, once known */
};

static _Atomic(struct binding *) bindings[FAMILY_COUNT][2][ROUTINE_COUNT];
static _Thread_local bool cblas_is_running __attribute__((tls_model("initial-exec")));

/* Finding */

/* A loaded object, picked by an address in it or, if that is 0, by its place in the list. */
struct object {
    uintptr_t address;
    int place;
    uintptr_t start, end; /* of the segment that holds the address */
    char path[PATH_MAX];
};

static int pick_object(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct object *object = argument;
    bool picked = !object->address && object->place-- == 0;
    for (int i = 0; object->address && i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && object->address - start < segment->p_memsz) {
            object->start = start;
            object->end = start + segment->p_memsz;
            picked = true;
        }
    }
    if (picked)
        snprintf(object->path, sizeof object->path, "%s", info->dlpi_name);
    return picked;
}

/* Whether it is in this library or in another copy, which would pass the call back. */
static bool is_ours(const void *function) {
    Dl_info info;
    struct link_map *object;
    if (!dladdr1(function, &info, (void **)&object, RTLD_DL_LINKMAP))
        return false;
    uintptr_t strings = 0, name = 0, base = (uintptr_t)info.dli_fbase;
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            strings = entry->d_un.d_ptr;
        if (entry->d_tag == DT_SONAME)
            name = entry->d_un.d_val;
    }
    /* The loader leaves an offset in a section that is read-only, as libjmblas's is not. */
    return name && strings > base &&
           strcmp((const char *)info.dli_fbase + (strings - base) + name, "libjmblas.so") == 0;
}

/* Looks in a library and those it needs. One that has the symbol is kept loaded. */
static void *find_in(const char *path, int flags, const char *symbol) {
    void *library = dlopen(path, RTLD_LAZY | flags);
    if (!library)
        return NULL;
    void *function = dlsym(library, symbol);
    if (function && !is_ours(function))
        return function;
    dlclose(library);
    return NULL;
}

static void *find_anywhere(const char *symbol) {
    struct object object = {0};
    for (int place = 0; object.place = place, dl_iterate_phdr(pick_object, &object); place++) {
        void *function = find_in(object.path, RTLD_NOLOAD, symbol);
        if (function)
            return function;
    }
    return find_in("libblas.so.3", 0, symbol);
}

static struct binding find(const char *symbol, uintptr_t caller) {
    void *function = dlsym(RTLD_NEXT, symbol);
    if (function && !is_ours(function))
        return (struct binding){.end = UINTPTR_MAX, .function = function};
    /* Python and R load their BLAS privately, so only the caller's own libraries lead to it. */
    struct object object = {.address = caller, .start = caller, .end = caller + 1};
    function = dl_iterate_phdr(pick_object, &object) ? find_in(object.path, RTLD_NOLOAD, symbol) : NULL;
    return (struct binding){object.start, object.end,
                            .function = function ? function : find_anywhere(symbol)};
}

#define FAMILY_FORMATS(family, prefix, suffix, width) {#prefix "%s_" #suffix, #prefix "cblas_%s" #suffix},
enum { SYMBOL_TEXT = 32 };

static const char *symbol_of(const struct call *call, char symbol[SYMBOL_TEXT]) {
    static const char *const formats[FAMILY_COUNT][2] = {EACH_FAMILY(FAMILY_FORMATS)};
    snprintf(symbol, SYMBOL_TEXT, formats[call->origin.family][call->origin.cblas],
             routines[call->routine].name);
    return symbol;
}

static struct binding *bind(const struct call *call, _Atomic(struct binding *) *list, struct binding *spare) {
    char symbol[SYMBOL_TEXT];
    *spare = find(symbol_of(call, symbol), (uintptr_t)call->origin.caller);
    struct binding *kept = spare->function ? malloc(sizeof *kept) : NULL;
    if (!kept)
        return spare;
    *kept = *spare;
    while (!atomic_compare_exchange_weak(list, &kept->next, kept))
        continue;
    return kept;
}

/* `spare` holds one that has no function, or that there is no memory to keep. */
static struct binding *binding_for(const struct call *call, struct binding *spare) {
    _Atomic(struct binding *) *list = &bindings[call->origin.family][call->origin.cblas][call->routine];
    uintptr_t caller = (uintptr_t)call->origin.caller;
    for (struct binding *binding = *list; binding; binding = binding->next)
        if (caller >= binding->start && caller < binding->end)
            return binding;
    return bind(call, list, spare);
}

/* Calling */

static void call_fortran(void *function, const struct call *call) {
    typedef void gemm(by_address, by_address, by_address, by_address, by_address, by_address, by_address,
                      by_address, by_address, by_address, by_address, void *, by_address, size_t, size_t);
    typedef void syrk(by_address, by_address, by_address, by_address, by_address, by_address, by_address,
                      by_address, void *, by_address, size_t, size_t);
    if (routines[call->routine].kind == GEMM)
        ((gemm *)function)(call->trans_a, call->trans_b, call->m, call->n, call->k, call->alpha, call->a,
                           call->lda, call->b, call->ldb, call->beta, call->c, call->ldc, 1, 1);
    else
        ((syrk *)function)(call->uplo, call->trans_a, call->n, call->k, call->alpha, call->a, call->lda,
                           call->beta, call->c, call->ldc, 1, 1);
}

#define OPTION(name) (*(const int *)call->name)
#define SIZE(name) (*(const int64_t *)call->name)
#define DEFINE_CALL_CBLAS(SCALAR)                                                                            \
    static void call_cblas_##SCALAR(void *function, const struct call *call, SCALAR alpha, SCALAR beta) {    \
        typedef void gemm(int, int, int, int64_t, int64_t, int64_t, SCALAR, by_address, int64_t, by_address, \
                          int64_t, SCALAR, void *, int64_t);                                                 \
        typedef void syrk(int, int, int, int64_t, int64_t, SCALAR, by_address, int64_t, SCALAR, void *,      \
                          int64_t);                                                                          \
        if (routines[call->routine].kind == GEMM)                                                            \
            ((gemm *)function)(call->order, OPTION(trans_a), OPTION(trans_b), SIZE(m), SIZE(n), SIZE(k),     \
                               alpha, call->a, SIZE(lda), call->b, SIZE(ldb), beta, call->c, SIZE(ldc));     \
        else                                                                                                 \
            ((syrk *)function)(call->order, OPTION(uplo), OPTION(trans_a), SIZE(n), SIZE(k), alpha, call->a, \
                               SIZE(lda), beta, call->c, SIZE(ldc));                                         \
    }

DEFINE_CALL_CBLAS(float)
DEFINE_CALL_CBLAS(double)
DEFINE_CALL_CBLAS(by_address)

void own_call(const struct call *call) {
    struct binding spare;
    void *function = binding_for(call, &spare)->function;
    if (!function) {
        char symbol[SYMBOL_TEXT];
        fprintf(stderr, "jmblas: the program has no BLAS of its own with %s; link it with one\n",
                symbol_of(call, symbol));
        _exit(127);
    }
    if (!call->origin.cblas) {
        call_fortran(function, call);
        return;
    }
    jm_type scalar_type = routines[call->routine].scalar_type;
    cblas_is_running = true;
    if (scalar_type == JM_F32)
        call_cblas_float(function, call, *(const float *)call->alpha, *(const float *)call->beta);
    else if (scalar_type == JM_F64)
        call_cblas_double(function, call, *(const double *)call->alpha, *(const double *)call->beta);
    else
        call_cblas_by_address(function, call, call->alpha, call->beta);
    cblas_is_running = false;
}

void own_product(struct origin origin, const struct product *product) {
    struct arguments arguments;
    struct call call = call_from_product(origin, *product, &arguments);
    own_call(&call);
}

bool own_cblas_is_running(void) {
    return cblas_is_running;
}

/* The width of integers */

enum { PAGE = 4096, PLACES_TRIED = 16 };

/* In elements of any type, a multiple of this has no bit set among the low 32. */
#define FAR_BYTES ((int64_t)sizeof(double complex) << 32)

/* Squares a 1 x 2 matrix whose pitch is 1 in its low 32 bits. So its second element is either a 0 beside the
 * first, or a 1 on a page far away. The call is valid either way; an invalid one might end the program. */
static int width_from_pages(const struct call *call, char *near, char *far) {
    const struct routine_info *routine = &routines[call->routine];
    far += type_size(routine->type);
    if (type_part(routine->type) == JM_F32)
        *(float *)far = 1;
    else
        *(double *)far = 1;
    double complex result = 0;
    struct matrix a = {near, routine->type, false, false, 1, 2, (far - near) / type_size(routine->type)};
    struct product probe = {.a = a,
                            .b = transposed(a),
                            .c = {(char *)&result, routine->type, false, false, 1, 1, 1},
                            .alpha = 1,
                            .part = routine->kind == GEMM ? PART_ALL : PART_UPPER,
                            .hermitian = routine->kind == HERK};
    own_product(call->origin, &probe);
    return memcmp(&result, far, (size_t)type_size(routine->type)) ? 4 : 8;
}

static char *map_page(char *wish) {
    return mmap(wish, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static int probe_width(const struct call *call) {
    char *first = map_page(NULL);
    if (first == MAP_FAILED)
        return 0;
    int width = 0;
    for (int i = 1; !width && i <= PLACES_TRIED; i++) {
        char *wish = (intptr_t)first > i * FAR_BYTES ? first - i * FAR_BYTES : first + i * FAR_BYTES;
        char *other = map_page(wish);
        if (other == wish) /* mid-page, since a BLAS may load whole vectors round an element */
            width = width_from_pages(call, (wish < first ? wish : first) + PAGE / 2,
                                     (wish < first ? first : wish) + PAGE / 2);
        if (other != MAP_FAILED)
            munmap(other, PAGE);
    }
    munmap(first, PAGE);
    return width;
}

int own_integer_width(const struct call *call) {
    if (family_widths[call->origin.family])
        return family_widths[call->origin.family];
    struct binding spare, *binding = binding_for(call, &spare);
    if (!binding->width)
        binding->width = binding->function ? probe_width(call) : 4;
    return binding->width;
}
