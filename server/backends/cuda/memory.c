#include "server/backends/cuda/memory.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "server/backends/cuda/pool.h"

#define ZEROING_BYTES (1024 * MIB)    /* under a millisecond's worth */
#define WORTH_PINNING_BYTES (2 * MIB) /* copying this much takes about as long as pinning */
#define WINDOW_BYTES MIB
#define UNPINNING_NS (200 * MICROSECOND) /* of one pause */

enum { PAGE_BYTES = 4096, WIDEST_ACCESS = 16 };

static atomic_uint_fast64_t generation;

uint64_t memory_generation(void) {
    return generation;
}

jm_status memory_allocate(uint64_t size, enum stream_role role, const char *purpose, char **address,
                          struct failure *failure) {
    cudaError_t result = pool_allocate(size, role, address);
    if (result == cudaSuccess)
        return JM_OK;
    *address = NULL;
    if (result != cudaErrorMemoryAllocation)
        return device_check(result, "allocating device memory", failure);
    return FAIL(failure, JM_ERROR_NO_MEMORY,
                "the device is full: %" PRIu64
                " bytes (%.1f MiB) were asked for %s, and %.1f MiB of %.1f MiB are free",
                size, (double)size / MIB, purpose, (double)pool_free_bytes() / MIB,
                (double)device.memory / MIB);
}

jm_status memory_allocate_zeroed(uint64_t size, const char *purpose, char **address,
                                 struct failure *failure) {
    if (memory_allocate(size, STREAM_MEMORY, purpose, address, failure))
        return failure->code;
    cudaError_t result = cudaSuccess;
    for (uint64_t done = 0; done < size && !result; done += ZEROING_BYTES) {
        device_await_resume();
        device_contend(1);
        result = cudaMemsetAsync(*address + done, 0, MIN(size - done, ZEROING_BYTES),
                                 device.streams[STREAM_MEMORY]);
        stream_drain(STREAM_MEMORY);
        device_contend(-1);
    }
    generation++;
    if (result)
        pool_free(*address, size, STREAM_MEMORY);
    return device_check(result, "zeroing device memory", failure);
}

/* Pinned, since a copy of pageable memory may wait for other streams' work. */
static char *window;
static pthread_mutex_t window_lock = PTHREAD_MUTEX_INITIALIZER;

jm_status memory_open(struct failure *failure) {
    return device_check(cudaHostAlloc((void **)&window, WINDOW_BYTES, 0), "pinning memory", failure);
}

static cudaError_t transfer_through_window(char *on_device, char *on_host, uint64_t size, bool uploads) {
    pthread_mutex_lock(&window_lock);
    if (uploads)
        memcpy(window, on_host, size);
    device_await_resume();
    cudaError_t result = cudaMemcpyAsync(uploads ? on_device : window, uploads ? window : on_device, size,
                                         uploads ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost,
                                         device.streams[STREAM_MEMORY]);
    stream_drain(STREAM_MEMORY);
    if (!uploads)
        memcpy(on_host, window, size);
    pthread_mutex_unlock(&window_lock);
    return result;
}

jm_status memory_transfer(char *on_device, char *on_host, uint64_t size, bool uploads,
                          struct failure *failure) {
    device_enter();
    cudaError_t result = cudaSuccess;
    for (uint64_t done = 0; done < size && !result; done += WINDOW_BYTES)
        result = transfer_through_window(on_device + done, on_host + done, MIN(size - done, WINDOW_BYTES),
                                         uploads);
    return device_check(result, "copying a constant", failure);
}

/* A host buffer's detail. */
struct pinning {
    uint64_t bytes_moved;
    atomic_uint_fast64_t bytes_copied; /* since it was last to be pinned */
    atomic_bool sections[];
};

static atomic_bool *pinned_sections(const struct memory *memory) {
    return ((struct pinning *)memory->detail)->sections;
}

static uint64_t section_count(const struct memory *memory) {
    return (memory->size - 1) / SECTION_BYTES + 1;
}

/* A ragged row is fetched in aligned runs, the last of which may pass the buffer's end. */
static uint64_t padded_size(const struct memory *memory) {
    return memory->size + -memory->size % WIDEST_ACCESS;
}

jm_status memory_acquire(struct memory *memory, struct failure *failure) {
    device_enter();
    if (memory->on_device)
        return memory_allocate_zeroed(padded_size(memory), "a buffer", &memory->address, failure);
    memory->detail = calloc(1, sizeof(struct pinning) + section_count(memory) * sizeof(atomic_bool));
    return memory->detail ? JM_OK : FAIL_NO_MEMORY(failure);
}

static void unpin(struct memory *memory) {
    atomic_bool *pinned = pinned_sections(memory);
    uint64_t count = section_count(memory);
    for (uint64_t i = 0; i < count;) {
        if (!pinned[i]) {
            i++;
            continue;
        }
        device_pause();
        for (uint64_t since = now_ns(); i < count && pinned[i] && now_ns() - since < UNPINNING_NS; i++)
            cudaHostUnregister(memory->address + i * SECTION_BYTES);
        device_resume();
    }
}

void memory_release(struct memory *memory) {
    device_enter();
    if (memory->on_device) {
        pool_free(memory->address, padded_size(memory), STREAM_MEMORY);
        pool_trim(POOL_KEPT_BYTES);
    } else {
        unpin(memory);
        free(memory->detail);
    }
}

static uint64_t section_of(const struct memory *memory, const char *address) {
    return (uint64_t)(address - memory->address) / SECTION_BYTES;
}

bool memory_deserves_pinning(struct memory *memory, uint64_t bytes) {
    return (((struct pinning *)memory->detail)->bytes_moved += bytes) >= WORTH_PINNING_BYTES;
}

void memory_count_copied(struct memory *memory, uint64_t bytes) {
    ((struct pinning *)memory->detail)->bytes_copied += bytes;
}

bool memory_is_often_copied(const struct memory *memory) {
    return atomic_load(&((struct pinning *)memory->detail)->bytes_copied) >= WORTH_PINNING_BYTES;
}

bool memory_is_pinned(const struct memory *memory, const char *first, const char *end) {
    const atomic_bool *pinned = pinned_sections(memory);
    for (uint64_t i = section_of(memory, first); i <= section_of(memory, end - 1); i++)
        if (!pinned[i])
            return false;
    return true;
}

bool memory_pin(struct memory *memory, const char *first, const char *end) {
    ((struct pinning *)memory->detail)->bytes_copied = 0;
    if (memory->read_only && !device.pins_read_only)
        return false;
    atomic_bool *pinned = pinned_sections(memory);
    for (uint64_t i = section_of(memory, first); i <= section_of(memory, end - 1); i++) {
        if (pinned[i])
            continue;
        char *start = memory->address + i * SECTION_BYTES;
        uint64_t left = memory->size - i * SECTION_BYTES;
        uint64_t size = round_up((int64_t)MIN(left, SECTION_BYTES), PAGE_BYTES);
        /* Page faults are the slow part, and here they hold up nobody. */
        madvise(start, size, memory->read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE);
        unsigned flags = cudaHostRegisterMapped | (memory->read_only ? cudaHostRegisterReadOnly : 0);
        if (cudaHostRegister(start, size, flags))
            return false;
        generation++;
        pinned[i] = true;
    }
    return true;
}
