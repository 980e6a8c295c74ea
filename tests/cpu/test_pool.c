/* The pool's choice of job, with one thread, a clock that the test sets, and passes that end when it says. */
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/amx.h"
#include "server/backends/cpu/pool.h"
#include "tests/unit/cmocka.h"

enum { SPENT_NS, STATUS }; /* in a task's scratch */

static _Atomic uint64_t clock_ns;
static sem_t has_begun, may_end;
static struct job *running, *_Atomic ending;
static atomic_int wakes;
static atomic_bool is_over;

int clock_gettime(clockid_t clock, struct timespec *time) { // NOLINT(readability-inconsistent-*)
    (void)clock;
    *time = timespec_of(clock_ns);
    return 0;
}

bool job_pass(struct job *job, struct lane *lane, struct workspace *workspace) {
    (void)lane, (void)workspace;
    if (is_over || job == ending)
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
    (void)copy_ns;
    task->slices_running--;
    task->scratch[SPENT_NS] += compute_ns;
    task->scratch[STATUS] = failure ? failure->code : JM_OK;
}

void workspace_empty(struct workspace *workspace) {
    (void)workspace;
}

const struct failure *job_failure(const struct job *job) {
    static const struct failure failure = {.code = JM_ERROR_NO_MEMORY};
    return job->out_of_memory ? &failure : NULL;
}

void worker_wake(void) {
    wakes++;
}

void amx_rest(void) {}

static struct job *job_on(const struct schedule *schedule) {
    size_t size = sizeof(struct job) + sizeof(struct lane);
    struct job *job = memset(aligned_alloc(CACHE_LINE, size), 0, size);
    job->schedule = *schedule;
    return job;
}

static void grant(struct task *task, struct job *job) {
    struct failure failure;
    enum admission admission = pool_admission(task, &job->schedule);
    assert_int_not_equal(admission, ADMIT_LATER);
    assert_int_equal(pool_grant(task, job, admission, &failure), JM_OK);
    task->slices_running++;
}

/* Ends the thread's pass, and returns the job of its next. */
static struct job *next_job_at(uint64_t microseconds) {
    clock_ns = microseconds * MICROSECOND;
    sem_post(&may_end);
    sem_wait(&has_begun);
    return running;
}

static int open_pool(void **state) {
    (void)state;
    clock_ns = 0;
    wakes = 0;
    is_over = false;
    ending = NULL;
    sem_init(&has_begun, 0, 0);
    sem_init(&may_end, 0, 0);
    return !pool_open(1, 0);
}

static void close_pool(void) {
    is_over = true;
    sem_post(&may_end);
    for (uint64_t unused; pool_demand(&unused); sched_yield())
        pool_poll();
    pool_close();
}

/* An overdue slice goes first. If its job is given the next in time, its threads never leave it. */
static void test_a_short_job_behind_an_overdue_slice_goes_ahead_of_the_next(void **state) {
    (void)state;
    struct task long_task = {0}, short_task = {0};
    struct job *long_job = job_on(&(struct schedule){.seconds = 1, .threads = 1}),
               *short_job = job_on(&(struct schedule){.seconds = 50e-6, .threads = 1});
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

    close_pool();
    free(long_job);
    free(short_job);
}

enum { STEPS = 3 };
static const struct schedule brief = {.seconds = 900e-6, .threads = 1};

static const struct problem plain, lookup = {.features = FEATURE_TAKE};

/* The first has begun when this returns. */
static void line_up(struct task *tasks, struct job **jobs) {
    for (int i = 0; i < STEPS; i++) {
        tasks[i] = (struct task){&plain, .previous = i ? &tasks[i - 1] : NULL};
        grant(&tasks[i], jobs[i] = job_on(&brief));
    }
    sem_wait(&has_begun);
}

static void free_jobs(struct job **jobs) {
    for (int i = 0; i < STEPS; i++)
        free(jobs[i]);
}

static void test_brief_jobs_follow_one_another_without_the_event_loop(void **state) {
    (void)state;
    struct task tasks[STEPS];
    struct job *jobs[STEPS];
    line_up(tasks, jobs);
    /* A fourth would make the line longer than a slice. */
    assert_int_equal(pool_admission(&(struct task){.previous = &tasks[2]}, &brief), ADMIT_LATER);
    for (int i = 1; i < STEPS; i++) {
        ending = jobs[i - 1];
        assert_ptr_equal(next_job_at(100 * i * i), jobs[i]);
    }
    assert_int_equal(wakes, 0);
    close_pool();
    assert_int_equal(wakes, 1);
    assert_int_equal(tasks[0].scratch[SPENT_NS], 100 * MICROSECOND);
    assert_int_equal(tasks[1].scratch[SPENT_NS], 300 * MICROSECOND);
    assert_int_equal(tasks[2].slices_running, 0);
    free_jobs(jobs);
}

static void test_a_want_of_memory_fails_the_rest_of_the_line(void **state) {
    (void)state;
    struct task tasks[STEPS];
    struct job *jobs[STEPS];
    line_up(tasks, jobs);
    jobs[0]->out_of_memory = true;
    close_pool();
    assert_int_equal(tasks[0].scratch[STATUS], JM_ERROR_NO_MEMORY);
    assert_int_equal(tasks[1].scratch[STATUS], JM_ERROR_NO_MEMORY);
    assert_int_equal(tasks[2].scratch[STATUS], JM_ERROR_NO_MEMORY);
    free_jobs(jobs);
}

static void test_nothing_joins_a_line_behind_a_lookup(void **state) {
    (void)state;
    struct task task = {.problem = &lookup};
    struct job *job = job_on(&brief);
    grant(&task, job);
    assert_int_equal(pool_admission(&(struct task){&plain, .previous = &task}, &brief), ADMIT_LATER);
    close_pool();
    free(job);
}

static void test_a_line_that_proves_slow_gives_way(void **state) {
    (void)state;
    struct task tasks[STEPS], other = {0};
    struct job *jobs[STEPS], *others_job = job_on(&brief);
    line_up(tasks, jobs);
    assert_ptr_equal(next_job_at(7000), jobs[0]);
    assert_int_equal(pool_admission(&other, &brief), ADMIT_SLICE);
    grant(&other, others_job);
    assert_ptr_equal(next_job_at(8000), others_job);
    close_pool();
    free_jobs(jobs);
    free(others_job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_short_job_behind_an_overdue_slice_goes_ahead_of_the_next, open_pool),
        cmocka_unit_test_setup(test_brief_jobs_follow_one_another_without_the_event_loop, open_pool),
        cmocka_unit_test_setup(test_a_want_of_memory_fails_the_rest_of_the_line, open_pool),
        cmocka_unit_test_setup(test_nothing_joins_a_line_behind_a_lookup, open_pool),
        cmocka_unit_test_setup(test_a_line_that_proves_slow_gives_way, open_pool)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
