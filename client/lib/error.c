#include "client/lib/error.h"

#include <string.h>

#include "jm.h"
#include "proto/arithmetic.h"

static _Thread_local struct failure last_failure;

struct failure *thread_failure(void) {
    return &last_failure;
}

const char *jm_error(void) {
    return last_failure.text;
}

jm_status read_growing_struct(void *ours, size_t our_size, const void *theirs, size_t first_size,
                              const char *name) {
    enum { MAX_STRUCT_BYTES = 4096 };
    if (!theirs)
        return REFUSE("the %s is NULL", name);
    size_t their_size = *(const size_t *)theirs;
    if (their_size < first_size || their_size > MAX_STRUCT_BYTES)
        return REFUSE("struct_size is %zu: set it to sizeof(%s)", their_size, name);
    for (size_t i = our_size; i < their_size; i++)
        if (((const char *)theirs)[i])
            return FAIL(thread_failure(), JM_ERROR_UNSUPPORTED,
                        "the %s sets a field that this libjm (%s) does not know", name, JM_RELEASE);
    if (their_size < our_size)
        memset(ours, 0, our_size);
    memcpy(ours, theirs, MIN(their_size, our_size));
    return JM_OK;
}
