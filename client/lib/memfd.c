/* Memory that is shared with a worker: host buffers and rings. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "client/lib/handles.h"

jm_status memfd_make(const char *name, uint64_t size, struct descriptor *memfd) {
    /* A memfd counts as a file, and passing this limit would raise SIGXFSZ. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && size > file_size.rlim_cur)
        return FAIL(thread_failure(), JM_ERROR_LIMIT,
                    "%" PRIu64 " bytes of shared memory is past this process's limit of %" PRIu64
                    " on a file's size (ulimit -f)",
                    size, (uint64_t)file_size.rlim_cur);
    if (!descriptor_memfd(name, memfd) || ftruncate(memfd->number, (off_t)size) < 0 ||
        fcntl(memfd->number, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return FAIL_ERRNO(thread_failure(), "making shared memory");
    return JM_OK;
}

jm_status memfd_map(int memfd, uint64_t size, bool read_only, void **data) {
    lock_handles();
    void *mapping = mmap(NULL, MAX(size, 1), read_only ? PROT_READ : PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_NORESERVE, memfd, 0);
    if (mapping != MAP_FAILED) {
        madvise(mapping, MAX(size, 1), MADV_DONTFORK);
        *data = mapping;
    }
    unlock_handles();
    return mapping == MAP_FAILED ? FAIL_ERRNO(thread_failure(), "mapping shared memory") : JM_OK;
}
