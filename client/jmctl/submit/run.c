#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/jmctl/submit/task.h"
#include "proto/clock.h"

enum { POLL_MS = 100, POLLS_PER_LOOK = 10, CANCEL_SECONDS = 2 };
#define PROGRESS_DELAY (500 * MILLISECOND)

struct progress {
    bool on_terminal, shown;
    uint64_t start, next_time;
    uint32_t runs, runs_done;
};

static void show_progress(struct progress *progress, double share_of_run, uint64_t now) {
    if (!progress->on_terminal || now < progress->next_time)
        return;
    static const char bar[] = "==============================";
    enum { WIDTH = sizeof bar - 1 };
    double share = (progress->runs_done + share_of_run) / progress->runs;
    fprintf(stderr, "\r[%-*.*s] %3.0f%%  %.0f s  Ctrl-C cancels\033[K", WIDTH, (int)(share * WIDTH), bar,
            share * 100, (double)(now - progress->start) / SECOND);
    progress->shown = true;
    progress->next_time = now + POLL_MS * MILLISECOND;
}

static bool daemon_is_silent(const struct task *task) {
    jm_inventory *inventory = NULL;
    jm_status status = jm_query(task->connection, jm_queue_device(task->queue), &inventory);
    jm_inventory_free(inventory);
    return status == JM_PENDING;
}

/* At the user's limit on jobs, it waits for as long as the daemon answers. A job that was accepted has
 * failed, whatever its code: the arguments were not to blame. */
static jm_status submit_and_wait(const struct task *task, const jm_job *job, struct progress *progress,
                                 jm_report *report, struct failure *failure) {
    jm_queue *queue = task->queue;
    jm_ticket ticket;
    jm_status status;
    while ((status = jm_submit(queue, job, &ticket)) == JM_PENDING && !daemon_is_silent(task))
        continue;
    if (status)
        return from_libjm(status, failure);
    *report = (jm_report){.struct_size = sizeof *report};
    for (unsigned polls = 1;
         (status = jm_wait(queue, ticket, POLL_MS, report)) == JM_PENDING && !interrupted(); polls++) {
        show_progress(progress, report->progress, now_ns());
        if (polls % POLLS_PER_LOOK == 0 && daemon_is_silent(task))
            return from_libjm(JM_PENDING, failure);
    }
    if (status == JM_PENDING && jm_cancel(queue, ticket) == JM_OK)
        jm_wait(queue, ticket, -1, NULL);
    if (interrupted())
        return FAIL(failure, JM_ERROR_CANCELLED, "cancelled; no file was written");
    return status ? FAIL(failure, JM_ERROR_ABORTED, "the job failed: %s", jm_error()) : JM_OK;
}

static jm_status copy_buffer(struct task *task, jm_buffer *to, jm_buffer *from, uint64_t bytes,
                             struct failure *failure) {
    jm_operand operands[] = {{"y", jm_matrix(to, 0, JM_U8, 1, (int64_t)bytes)},
                             {"x", jm_matrix(from, 0, JM_U8, 1, (int64_t)bytes)}};
    jm_job job = {.struct_size = sizeof job,
                  .kind = JM_APPLY,
                  .program = "y = x",
                  .operands = operands,
                  .operand_count = 2};
    return submit_and_wait(task, &job, &(struct progress){0}, &(jm_report){0}, failure);
}

/* Gives every operand a device buffer, or none if they do not all fit. */
static jm_status make_resident(struct task *task, struct failure *failure) {
    jm_status status = JM_OK;
    for (int i = 0; !status && i < task->matrix_count; i++)
        status = jm_buffer_device(task->queue, task->matrices[i].bytes, &task->matrices[i].resident);
    task->is_resident = !status;
    task->did_not_fit = status == JM_ERROR_NO_MEMORY || status == JM_ERROR_LIMIT;
    if (!task->did_not_fit)
        return from_libjm(status, failure);
    FOR_EACH_MATRIX (matrix, task) {
        jm_buffer_free(matrix->resident);
        matrix->resident = NULL;
    }
    return JM_OK;
}

/* Every run starts from the same values, so an operand that is updated in place ends as after one run. */
static jm_status set_inputs(struct task *task, bool is_first_run, struct failure *failure) {
    jm_status status = JM_OK;
    for (int i = 0; !status && i < task->matrix_count; i++) {
        const struct matrix *matrix = &task->matrices[i];
        jm_buffer *host = matrix->tensor.buffer;
        if (is_first_run && matrix->resident && matrix->is_read)
            status = copy_buffer(task, matrix->resident, host, matrix->bytes, failure);
        else if (!is_first_run && matrix->original)
            status = copy_buffer(task, matrix->resident ? matrix->resident : host, matrix->original,
                                 matrix->bytes, failure);
    }
    return status;
}

static jm_status fetch_outputs(struct task *task, struct failure *failure) {
    jm_status status = JM_OK;
    for (int i = 0; !status && i < task->matrix_count; i++) {
        const struct matrix *matrix = &task->matrices[i];
        if (matrix->resident && matrix->is_written)
            status = copy_buffer(task, matrix->tensor.buffer, matrix->resident, matrix->bytes, failure);
    }
    return status;
}

static jm_status run_once(struct task *task, struct progress *progress, struct timing *timing,
                          struct failure *failure) {
    jm_report *report = &task->report;
    uint64_t start = now_ns();
    jm_status status = submit_and_wait(task, &task->job, progress, report, failure);
    uint64_t end = now_ns();
    *timing = (struct timing){(double)(end - start) / SECOND, report->queue_seconds, report->copy_seconds,
                              report->compute_seconds};
    if (!status)
        show_progress(progress, 1, end);
    return status;
}

static jm_status run_all(struct task *task, struct timing *timings, uint32_t count, struct failure *failure) {
    for (int i = 0; i < task->matrix_count; i++) {
        task->operands[i] = (jm_operand){task->matrices[i].name, task->matrices[i].tensor};
        if (task->is_resident)
            task->operands[i].tensor.buffer = task->matrices[i].resident;
    }
    task->job.operands = task->operands;
    task->job.operand_count = task->matrix_count;

    uint64_t now = now_ns();
    struct progress progress = {isatty(STDERR_FILENO), .start = now, .next_time = now + PROGRESS_DELAY,
                                .runs = count};
    jm_status status = JM_OK;
    for (; !status && progress.runs_done < count; progress.runs_done++) {
        status = set_inputs(task, progress.runs_done == 0, failure);
        if (!status)
            status = run_once(task, &progress, &timings[progress.runs_done], failure);
    }
    if (progress.shown)
        fputs("\r\033[K", stderr);
    return status ? status : fetch_outputs(task, failure);
}

static int by_seconds(const void *x, const void *y) {
    double first = ((const struct timing *)x)->seconds, second = ((const struct timing *)y)->seconds;
    return (first > second) - (first < second);
}

static struct timing median(struct timing *timings, uint32_t count) {
    qsort(timings, count, sizeof *timings, by_seconds);
    const struct timing *low = &timings[(count - 1) / 2], *high = &timings[count / 2];
    return (struct timing){(low->seconds + high->seconds) / 2, (low->queue_seconds + high->queue_seconds) / 2,
                           (low->copy_seconds + high->copy_seconds) / 2,
                           (low->compute_seconds + high->compute_seconds) / 2};
}

jm_status run_job(struct task *task, struct failure *failure) {
    bool on_cpu = strncmp(jm_queue_device(task->queue), "cpu:", strlen("cpu:")) == 0;
    jm_status status = task->repeat && !on_cpu ? make_resident(task, failure) : JM_OK;
    if (status)
        return status;
    uint32_t count = task->repeat ? task->repeat : 1;
    struct timing *timings = calloc(count, sizeof *timings);
    if (!timings)
        return FAIL_NO_MEMORY(failure);
    interrupts_catch(CANCEL_SECONDS);
    status = run_all(task, timings, count, failure);
    interrupts_release();
    if (!status)
        task->median = median(timings, count);
    free(timings);
    return status;
}
