#include "server/backends/cuda/routes/bounce.h"

#include <string.h>

/* A copy keeps its operand's alignment, and the kernel's aligned reads may pass its end. */
#define ROOM_BYTES (SMALL_MOST_SPAN + 2 * ALIGNMENT)

enum { ALIGNMENT = 256 };

static char *bytes;

jm_status bounce_open(struct failure *failure) {
    return device_check(cudaHostAlloc((void **)&bytes, (SLOT_C + 1) * ROOM_BYTES, 0), "pinning memory",
                        failure);
}

static char *client_address(const struct task *task, int slot) {
    const struct plan *plan = task->prepared;
    return task->arguments.data[job_slot(plan, slot)];
}

char *bounce_address(const struct task *task, int slot) {
    return bytes + slot * ROOM_BYTES + (uintptr_t)client_address(task, slot) % ALIGNMENT;
}

void bounce_in(struct task *task) {
    const struct plan *plan = task->prepared;
    for (int i = 0; i <= SLOT_C; i++)
        if (i != SLOT_D && plan->small.host_spans[i])
            memcpy(bounce_address(task, i), client_address(task, i), plan->small.host_spans[i]);
}

/* The bytes between d's elements belong to someone else. */
void bounce_out(struct task *task) {
    const struct plan *plan = task->prepared;
    const struct problem *whole = &plan->slicing.whole;
    const struct operand *d = &whole->operands[SLOT_D];
    int64_t size = type_size(d->type), run = d->col_stride == 1 ? whole->n : 1;
    char *from = bounce_address(task, SLOT_D), *to = client_address(task, SLOT_D);
    for (int64_t row = 0; row < whole->m; row++)
        for (int64_t col = 0; col < whole->n; col += run) {
            int64_t offset = (row * d->row_stride + col * d->col_stride) * size;
            memcpy(to + offset, from + offset, run * size);
        }
}
