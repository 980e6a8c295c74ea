#include "server/supervisor/budget.h"

#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

int budget_memfd = -1, budget_watches = -1;
static struct budget *budget;

jm_status budget_open(struct failure *failure) {
    if (budget)
        return JM_OK;
    if (budget_memfd < 0)
        budget_memfd = memfd_create("jm-budget", MFD_CLOEXEC);
    void *mapping = MAP_FAILED;
    if (budget_memfd >= 0 && ftruncate(budget_memfd, sizeof *budget) == 0)
        mapping = mmap(NULL, sizeof *budget, PROT_READ | PROT_WRITE, MAP_SHARED, budget_memfd, 0);
    if (mapping == MAP_FAILED)
        return FAIL_ERRNO(failure, "making the memory budget");
    budget = mapping;
    pthread_mutexattr_t manner;
    pthread_mutexattr_init(&manner);
    pthread_mutexattr_setpshared(&manner, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&manner, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&budget->lock, &manner);
    budget_watches = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return JM_OK;
}

void budget_let_go(uint32_t holder) {
    for (uint32_t i = 0; i < budget->end && i < BUDGET_CLAIMS; i++)
        claim_let_go(&budget->claims[i], holder);
}
