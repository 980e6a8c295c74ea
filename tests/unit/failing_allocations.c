#include "tests/unit/failing_allocations.h"

#include <stdlib.h>

_Thread_local bool allocations_may_fail;

static bool allocation_fails(void) {
    return allocations_may_fail && random() % 20 == 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);

void *__wrap_malloc(size_t size) {
    return allocation_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return allocation_fails() ? NULL : __real_calloc(count, size);
}
// NOLINTEND(bugprone-reserved-identifier)
