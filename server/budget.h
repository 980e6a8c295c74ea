/* What clients' buffers, rings and solvers take of the machine's memory, in memory that all workers share. It
 * holds no totals, so a worker that dies while it writes leaves nothing to repair. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

enum { BUDGET_CLAIMS = 1 << 17, BUDGET_HOLDERS = 128 };

/* A page of a memfd is charged to the cgroup that touched it first, for as long as the file exists. So a
 * claim counts while a worker holds it, and then until the kernel ends the inotify watch on its file. */
struct claim {
    _Atomic uint64_t holders[BUDGET_HOLDERS / 64]; /* a bit for each device, cleared without the lock */
    uint64_t inode, bytes;                         /* 0 is the inode of what is no file */
    uint32_t uid;
    int watch; /* or 0 */
};

struct budget {
    pthread_mutex_t lock; /* robust; the supervisor never takes it */
    _Atomic uint32_t end; /* of the claims that may count */
    struct claim claims[BUDGET_CLAIMS];
};

static inline void claim_let_go(struct claim *claim, uint32_t holder) {
    claim->holders[holder / 64] &= ~(UINT64_C(1) << holder % 64);
}
