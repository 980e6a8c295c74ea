/* A back end for plain f32 products, with one flaw in each kernel. But for "wrong", they show it only on a
 * 1 x 1 result, so that they pass the known-answer test. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "proto/cgroup.h"
#include "server/worker/backend.h"

static const struct kernel kernels[] = {{.name = "wrong", .a = JM_F32, .b = JM_F32},
                                        {.name = "right", .a = JM_F32, .b = JM_F32},
                                        {.name = "never-ends", .a = JM_F32, .b = JM_F32},
                                        {.name = "stalls", .a = JM_F32, .b = JM_F32},
                                        {.name = "compiles-alone", .a = JM_F32, .b = JM_F32},
                                        {.name = "pages-in", .a = JM_F32, .b = JM_F32},
                                        {.name = "keeps-paging", .a = JM_F32, .b = JM_F32},
                                        {.name = "hoards", .a = JM_F32, .b = JM_F32},
                                        {.name = "fails", .a = JM_F32, .b = JM_F32},
                                        {.name = "compiles", .a = JM_F32, .b = JM_F32},
                                        {.name = "compiles-at-second-try", .a = JM_F32, .b = JM_F32}};

static bool shows_flaw(const struct kernel *kernel, const struct problem *problem, const char *name) {
    return problem->m == 1 && problem->n == 1 && strcmp(kernel->name, name) == 0;
}

static int count(struct failure *failure) {
    (void)failure;
    return 1;
}

static jm_status open_device(const struct device_settings *settings, struct device_facts *facts,
                             struct failure *failure) {
    (void)settings, (void)failure;
    *facts = (struct device_facts){.uuid = "flawed",
                                   .model = "flawed",
                                   .arch = "flawed",
                                   .engine = "none",
                                   .kernels = kernels,
                                   .kernel_count = sizeof kernels / sizeof *kernels};
    return JM_OK;
}

static _Atomic uint64_t slices_started;

/* The search for a vast product ends only when the event loop has started another job. */
static bool outlasts_a_job(void) {
    uint64_t before = slices_started, deadline = now_ns() + 5 * SECOND;
    while (slices_started == before && now_ns() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return slices_started != before;
}

static double estimate(const struct kernel *kernel, const struct problem *problem, char reason[REASON_TEXT]) {
    if (problem->k > INT32_MAX) {
        snprintf(reason, REASON_TEXT, outlasts_a_job() ? "other jobs ran meanwhile" : "no other job ran");
        return -1;
    }
    snprintf(reason, REASON_TEXT, "it takes only the default program");
    return problem->shortcut == SHORTCUT_SCALE ? (double)(kernel - kernels) : -1;
}

static bool compile_alone(void) {
    static _Atomic int running;
    bool is_alone = ++running == 1;
    nanosleep(&(struct timespec){.tv_nsec = 300 * MILLISECOND}, NULL);
    running--;
    return is_alone;
}

static jm_status prepare(const struct kernel *kernel, const struct problem *problem, bool may_block,
                         void **prepared, struct failure *failure) {
    static _Atomic int tries;
    bool is_flaky = shows_flaw(kernel, problem, "compiles-at-second-try");
    bool needs_solitude = shows_flaw(kernel, problem, "compiles-alone");
    if (!may_block && (is_flaky || needs_solitude || shows_flaw(kernel, problem, "compiles")))
        return JM_PENDING;
    if (needs_solitude && !compile_alone())
        return FAIL(failure, JM_ERROR_SYSTEM, "another compile ran beside this one");
    if (is_flaky && tries++ == 0)
        return FAIL(failure, JM_ERROR_SYSTEM, "the compiler crashed");
    if (shows_flaw(kernel, problem, "compiles"))
        nanosleep(&(struct timespec){.tv_nsec = 50 * MILLISECOND}, NULL);
    uint64_t *scratch = *prepared = malloc(sizeof *scratch); /* LeakSanitizer sees if it is not forgotten */
    *scratch = shows_flaw(kernel, problem, "hoards") ? MIN(1 << 30, usable_memory() / 16) / 5 * 3 : 0;
    return JM_OK;
}

static uint64_t scratch_bytes(const void *prepared) {
    return *(const uint64_t *)prepared;
}

static jm_status acquire(struct memory *memory, struct failure *failure) {
    if (memory->on_device && !(memory->address = calloc(1, memory->size)))
        return FAIL_NO_MEMORY(failure);
    return JM_OK;
}

static void release(struct memory *memory) {
    if (memory->on_device)
        free(memory->address);
}

static float *element(const struct task *task, int slot, int64_t row, int64_t column) {
    return (float *)task->arguments.data[slot] + element_offset(&task->problem->operands[slot], row, column);
}

static struct task *paging_task;
static uint64_t paging_end;

static void take_pages(void) {
    enum { PAGE = 4096, FAULTS = 4096 };
    if (!paging_task)
        return;
    volatile char *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < FAULTS && !*page; i++)
        madvise((void *)page, PAGE, MADV_DONTNEED);
    munmap((void *)page, PAGE);
    if (now_ns() < paging_end)
        return;
    slice_finished(paging_task, 0, 1, NULL);
    paging_task = NULL;
    worker_wake();
}

static enum start_result start(struct task *task, struct failure *failure) {
    const struct problem *problem = task->problem;
    slices_started++;
    if (shows_flaw(task->kernel, problem, "never-ends"))
        return START_BUSY;
    if (shows_flaw(task->kernel, problem, "pages-in")) {
        paging_task = task;
        paging_end = now_ns() + 2 * SECOND;
    }
    if (shows_flaw(task->kernel, problem, "keeps-paging")) { /* in endless short slices */
        if (paging_task)
            return START_BUSY;
        paging_task = task;
        return START_MORE;
    }
    if (task == paging_task || shows_flaw(task->kernel, problem, "stalls"))
        return START_LAST;
    for (int64_t row = 0; row < problem->m; row++)
        for (int64_t column = 0; column < problem->n; column++) {
            float sum = task->kernel == kernels && row == problem->m - 1 ? 1 : 0;
            for (int64_t i = 0; i < problem->k; i++)
                sum += *element(task, SLOT_A, row, i) * *element(task, SLOT_B, i, column);
            *element(task, SLOT_D, row, column) = sum;
        }
    failure_set(failure, JM_ERROR_SYSTEM, "the engine caught fire");
    slice_finished(task, 0, 1, shows_flaw(task->kernel, problem, "fails") ? failure : NULL);
    return shows_flaw(task->kernel, problem, "hoards") ? START_MORE : START_LAST;
}

static void nothing(void) {}

static void retire(struct task *task) {
    (void)task;
}

static uint64_t rest(void) {
    return FOREVER;
}

const struct backend backend = {.kind = "cpu",
                                .count = count,
                                .open = open_device,
                                .close = nothing,
                                .estimate = estimate,
                                .prepare = prepare,
                                .forget = free,
                                .scratch_bytes = scratch_bytes,
                                .acquire = acquire,
                                .release = release,
                                .start = start,
                                .flush = nothing,
                                .poll = take_pages,
                                .retire = retire,
                                .rest = rest};
