#include "client/blas/interpose/binding.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Atomic(struct binding *) bindings[FAMILY_COUNT][2][ROUTINE_COUNT];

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
    void *function = find_in("libblas.so.3", 0, symbol);
    return function ? function : find_in("liblapack.so.3", 0, symbol);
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

const char *symbol_of(const struct call *call, char symbol[SYMBOL_TEXT]) {
    static const char *const formats[FAMILY_COUNT][2] = {EACH_FAMILY(FAMILY_FORMATS)};
    snprintf(symbol, SYMBOL_TEXT, formats[call->origin.family][call->origin.cblas],
             routines[call->routine].name);
    return symbol;
}

struct binding *binding_for(const struct call *call, struct binding *spare) {
    struct binding *known = binding_known(call->origin, call->routine);
    if (known)
        return known;
    char symbol[SYMBOL_TEXT];
    *spare = find(symbol_of(call, symbol), (uintptr_t)call->origin.caller);
    struct binding *kept = spare->function ? malloc(sizeof *kept) : NULL;
    if (!kept)
        return spare;
    *kept = *spare;
    _Atomic(struct binding *) *list = &bindings[call->origin.family][call->origin.cblas][call->routine];
    while (!atomic_compare_exchange_weak(list, &kept->next, kept))
        continue;
    return kept;
}
