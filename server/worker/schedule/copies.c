#include "server/worker/schedule/copies.h"

#include <string.h>

/* Of one slice, which the event loop makes. */
enum { MOST_BYTES = 256 << 10, LEAST_ROW_BYTES = 64 };

enum { NEXT_COPY, NEXT_BYTE }; /* in a task's scratch */

const struct step copying_step = {.kernel = &(const struct kernel){.name = "copy"}};

static enum start_result copy_in_place(struct task *task) {
    if (task->previous)
        return START_BUSY;
    uint64_t began = now_ns(), *next = task->scratch;
    for (int64_t room = MOST_BYTES; room > 0 && next[NEXT_COPY] < (uint64_t)task->copy_count;) {
        const struct copy *copy = &task->copies[next[NEXT_COPY]];
        int64_t row = (int64_t)next[NEXT_BYTE] / copy->row_bytes,
                column = (int64_t)next[NEXT_BYTE] % copy->row_bytes;
        int64_t bytes = MIN(copy->row_bytes - column, room);
        memcpy(copy->to + row * copy->to_stride + column, copy->from + row * copy->from_stride + column,
               bytes);
        room -= MAX(bytes, LEAST_ROW_BYTES);
        next[NEXT_BYTE] = (next[NEXT_BYTE] + bytes) % (uint64_t)(copy->rows * copy->row_bytes);
        next[NEXT_COPY] += next[NEXT_BYTE] == 0;
    }
    task->progress = (float)next[NEXT_COPY] / (float)task->copy_count;
    task->slice_ns = now_ns() - began;
    slice_finished(task, task->slice_ns, 0, NULL);
    return next[NEXT_COPY] < (uint64_t)task->copy_count ? START_MORE : START_LAST;
}

enum start_result copies_start(struct task *task, struct failure *failure) {
    return backend.start_copies ? backend.start_copies(task, failure) : copy_in_place(task);
}
