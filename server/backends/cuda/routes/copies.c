#include "server/backends/cuda/routes/copies.h"

#include <string.h>

#include "server/backends/cuda/jit/modules.h"
#include "server/backends/cuda/memory.h"
#include "server/backends/cuda/plan.h"

#define LAUNCH_SECONDS 2e-6

enum { RING_BYTES = 8 * MOST_HOST_COPY, WIDEST_WORD = 16, BLOCKS_PER_MULTIPROCESSOR = 8 };

/* The event loop copies less than this in no time. */
enum { LEAST_PINNED_BYTES = 4096 };

_Static_assert(sizeof(struct moves) <= 4096, "a kernel's parameters have 4 KiB");

static struct {
    CUfunction function;
    char *ring;
    uint64_t used, freed, outputs_end; /* counted from the first use */
} copier;

jm_status copies_open(struct failure *failure) {
    struct entry entry = {.file = "moves", .name = "move_rows"};
    struct module *module;
    if (find_function(&(struct compilation){&entry, .arch = device.gpu.arch}, true, &module, &copier.function,
                      failure))
        return failure->code;
    return device_check(cudaHostAlloc((void **)&copier.ring, RING_BYTES, cudaHostAllocMapped),
                        "pinning memory", failure);
}

static bool may_skip_ring(const struct copy *copy) {
    return device.reaches_host && copy->to_host && copy->target && copy->row_bytes >= LEAST_PINNED_BYTES &&
           (uintptr_t)copy->to % WIDEST_WORD == 0;
}

static bool is_pinned(const struct copy *copy) {
    return memory_is_pinned(copy->target, copy->to, copy->to + copy->row_bytes);
}

/* An earlier output that is still in the ring would be written over this one. */
static bool skips_ring(const struct copy *copy) {
    return may_skip_ring(copy) && is_pinned(copy) && copier.freed >= copier.outputs_end;
}

const struct copy *copy_worth_pinning(const struct task *task) {
    for (const struct copy *copy = task->copies; copy < task->copies + task->copy_count; copy++)
        if (may_skip_ring(copy) && !is_pinned(copy) && memory_is_often_copied(copy->target))
            return copy;
    return NULL;
}

void copies_pin_one(struct task *task) {
    const struct copy *copy = copy_worth_pinning(task);
    if (copy)
        memory_pin(copy->target, copy->to, copy->to + copy->row_bytes);
}

static uint64_t ring_bytes(const struct copy_slice *slice, const struct copy *copy) {
    return slice->uses_ring[copy - slice->first] ? round_up(copy->row_bytes, WIDEST_WORD) : 0;
}

enum start_result copies_take_slice(struct task *task, struct copy_slice *slice) {
    const struct copy *last = task->copies + task->copy_count;
    slice->first = slice->end = task->copies + task->scratch[SCRATCH_NEXT_COPY];
    uint64_t host_bytes = 0, link_bytes = 0, device_bytes = 0;
    for (; slice->end < last && slice->end - slice->first < MOST_MOVES; slice->end++) {
        const struct copy *copy = slice->end;
        bool crosses_link = copy->to_host || copy->from_host;
        slice->uses_ring[copy - slice->first] = crosses_link && !skips_ring(copy);
        if (host_bytes + ring_bytes(slice, copy) > MOST_HOST_COPY)
            break;
        if (copy->from_host && task->previous) /* which may still write those bytes */
            return START_BUSY;
        host_bytes += ring_bytes(slice, copy);
        link_bytes += crosses_link ? copy->row_bytes : 0;
        device_bytes += copy->rows * copy->row_bytes;
    }
    bool wraps = copier.used % RING_BYTES + host_bytes > RING_BYTES;
    slice->ring_start = wraps ? (uint64_t)round_up((int64_t)copier.used, RING_BYTES) : copier.used;
    slice->ring_end = slice->ring_start + host_bytes;
    if (slice->ring_end - copier.freed > RING_BYTES)
        return START_BUSY;
    copier.used = slice->ring_end;
    for (const struct copy *copy = slice->first; copy < slice->end; copy++)
        if (copy->to_host && ring_bytes(slice, copy)) {
            copier.outputs_end = slice->ring_end;
            if (may_skip_ring(copy))
                memory_count_copied(copy->target, copy->row_bytes);
        }
    task->scratch[SCRATCH_NEXT_COPY] = slice->end - task->copies;
    task->progress = (float)task->scratch[SCRATCH_NEXT_COPY] / (float)task->copy_count;
    double seconds = (double)link_bytes / device.gpu.link + 2 * (double)device_bytes / device.gpu.bandwidth;
    task->slice_ns = (uint64_t)((LAUNCH_SECONDS + seconds) * SECOND);
    return slice->end < last ? START_MORE : START_LAST;
}

static struct move move_of(const struct copy *copy, bool uses_ring, char *pinned) {
    struct move move = {copy->to_host && uses_ring ? pinned : copy->to, copy->from_host ? pinned : copy->from,
                        copy->to_stride, copy->from_stride, .rows = (uint32_t)copy->rows};
    uint64_t bits = (uintptr_t)move.to | (uintptr_t)move.from |
                    (uint64_t)(move.to_stride | move.from_stride | copy->row_bytes);
    move.word_shift = bits % WIDEST_WORD == 0 ? 4 : bits % 4 == 0 ? 2 : 0;
    move.row_words = copy->row_bytes >> move.word_shift;
    return move;
}

cudaError_t copies_launch(const struct copy_slice *slice) {
    struct moves moves;
    int64_t count = 0, most_words = 0;
    char *pinned = copier.ring + slice->ring_start % RING_BYTES;
    for (const struct copy *copy = slice->first; copy < slice->end; pinned += ring_bytes(slice, copy++)) {
        if (copy->from_host)
            memcpy(pinned, copy->from, copy->row_bytes);
        struct move move = move_of(copy, slice->uses_ring[count], pinned);
        moves.of[count++] = move;
        most_words = MAX(most_words, (int64_t)move.rows * move.row_words);
    }
    int64_t most_blocks = divide_up(device.gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR, MAX(count, 1));
    moves.blocks_each = (uint32_t)MIN(divide_up(most_words, MOVE_THREADS), most_blocks);
    struct launch launch = {&device.gpu, .stream = device.streams[STREAM_DIRECT]};
    return from_driver(launch_overlapped(&launch, copier.function, count * moves.blocks_each, MOVE_THREADS, 1,
                                         0, (void *[]){&moves}));
}

void copies_finish(const struct copy_slice *slice, bool has_succeeded) {
    const char *pinned = copier.ring + slice->ring_start % RING_BYTES;
    for (const struct copy *copy = slice->first; copy < slice->end && has_succeeded;
         pinned += ring_bytes(slice, copy++))
        if (copy->to_host && ring_bytes(slice, copy))
            memcpy(copy->to, pinned, copy->row_bytes);
    copier.freed = slice->ring_end;
}
