/* The pool's choice of job, with one thread, a clock that the test sets, and passes that end when it says. */
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/amx.h"
#include "server/backends/cpu/pool.h"
#include "tests/unit/cmocka.h"

static _Atomic uint64_t clock_ns;
static sem_t has_begun, may_end;
static struct job *running;
static atomic_bool is_over;

int clock_gettime(clockid_t clock, struct timespec *time) { // NOLINT(readability-inconsistent-*)
    (void)clock;
    *time = timespec_of(clock_ns);
    return 0;
}

bool job_pass(struct job *job, struct lane *lane, struct workspace *workspace) {
    (void)lane, (void)workspace;
    if (is_over)
        return false;
    running = job;
    sem_post(&has_begun);
    sem_wait(&may_end);
    return true;
}

void job_leave(struct job *job, struct lane *lane, struct workspace *workspace) {
    (void)job, (void)lane, (void)workspace;
}

void slice_finished(struct task *task, uint64_t copy_ns, uint64_t compute_ns, const struct failure *failure) {
    (void)copy_ns, (void)compute_ns, (void)failure;
    task->slices_running--;
}

void workspace_empty(struct workspace *workspace) {
    (void)workspace;
}

void worker_wake(void) {}
void amx_rest(void) {}

static struct job *job_on(const struct schedule *schedule) {
    size_t size = sizeof(struct job) + sizeof(struct lane);
    struct job *job = memset(aligned_alloc(CACHE_LINE, size), 0, size);
    job->schedule = schedule;
    return job;
}

static void grant(struct task *task, struct job *job) {
    struct failure failure;
    assert_true(pool_has_room(task, job->schedule));
    assert_int_equal(pool_grant(task, job, &failure), JM_OK);
    task->slices_running++;
}

/* Ends the thread's pass, and returns the job of its next. */
static struct job *next_job_at(uint64_t microseconds) {
    clock_ns = microseconds * MICROSECOND;
    sem_post(&may_end);
    sem_wait(&has_begun);
    return running;
}

/* An overdue slice goes first. If its job is given the next in time, its threads never leave it. */
static void test_a_short_job_behind_an_overdue_slice_goes_ahead_of_the_next(void **state) {
    (void)state;
    struct task long_task = {0}, short_task = {0};
    struct job *long_job = job_on(&(struct schedule){.seconds = 1, .threads = 1}),
               *short_job = job_on(&(struct schedule){.seconds = 50e-6, .threads = 1});
    sem_init(&has_begun, 0, 0);
    sem_init(&may_end, 0, 0);
    assert_true(pool_open(1, 0));
    grant(&long_task, long_job);
    grant(&long_task, long_job);
    sem_wait(&has_begun);

    clock_ns = 3200 * MICROSECOND;
    grant(&short_task, short_job);
    assert_ptr_equal(next_job_at(3500), long_job);
    pool_poll();
    assert_int_equal(long_task.slices_running, 1);
    grant(&long_task, long_job);
    assert_ptr_equal(next_job_at(4500), short_job);

    is_over = true;
    sem_post(&may_end);
    pool_close();
    free(long_job);
    free(short_job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_short_job_behind_an_overdue_slice_goes_ahead_of_the_next)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
