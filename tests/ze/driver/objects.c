/* The lock, handles, rejection and injected faults. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/ze/driver/driver.h"

struct object {
    struct object *next;
    max_align_t body[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object *objects[ALLOCATION + 1];

/* The driver's lock would order all the worker's threads, and so hide their races. Without the lock, what it
 * guards must be hidden too. */
#ifdef HIDDEN_FROM_TSAN
typedef void annotation(const char *file, int line);
annotation AnnotateIgnoreSyncBegin, AnnotateIgnoreSyncEnd, AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd;
#define IGNORING(edge) \
    (AnnotateIgnoreSync##edge(__FILE__, __LINE__), AnnotateIgnoreWrites##edge(__FILE__, __LINE__))
#else
#define IGNORING(edge) ((void)0)
#endif

void reject(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "test driver: broken rule: %s\n", text);
    _exit(REJECTED_STATUS);
}

ze_result_t enter(const char *function) {
    static unsigned long skipped;
    IGNORING(Begin);
    pthread_mutex_lock(&lock);
    const char *path = getenv("ZE_TEST_FAULT");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return ZE_RESULT_SUCCESS;
    char name[64];
    unsigned result = 0;
    unsigned long skip = 0;
    bool matches = fscanf(file, "%63s %x %lu", name, &result, &skip) == 3 && strcmp(name, function) == 0;
    fclose(file);
    if (!matches || skipped++ < skip)
        return ZE_RESULT_SUCCESS;
    skipped = 0;
    unlink(path);
    return (ze_result_t)result;
}

void leave(const ze_result_t *fault) {
    (void)fault;
    pthread_mutex_unlock(&lock);
    IGNORING(End);
}

void *object_create(enum kind kind, size_t size) {
    struct object *object = calloc(1, sizeof *object + size + 1);
    REQUIRE(object, "the test ran out of memory");
    object->next = objects[kind];
    objects[kind] = object;
    return object->body;
}

static struct object **link_to(enum kind kind, const void *handle) {
    struct object **link = &objects[kind];
    while (*link && (*link)->body != handle)
        link = &(*link)->next;
    REQUIRE(*link, "%p is not a live handle of its kind", handle);
    return link;
}

void *object_of(enum kind kind, const void *handle) {
    return (*link_to(kind, handle))->body;
}

void object_destroy(enum kind kind, void *handle) {
    struct object **link = link_to(kind, handle), *object = *link;
    *link = object->next;
    free(object);
}

void *object_after(enum kind kind, const void *object) {
    struct object *next = object ? ((const struct object *)object - 1)->next : objects[kind];
    return next ? next->body : NULL;
}
