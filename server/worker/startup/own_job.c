#include "server/worker/startup/own_job.h"

#include <stdlib.h>
#include <string.h>

#include "server/worker/memory/buffer.h"
#include "server/worker/plan/kernel_table.h"
#include "server/worker/schedule/run.h"

#define TIME_LIMIT_NS (60 * SECOND)

void own_job_add(struct own_job *job, char *name, struct memory *memory, uint64_t offset, jm_type type,
                 int64_t rows, int64_t columns, bool by_columns) {
    size_t i = job->job.n_operands++;
    Jm__Operand *operand = job->pointers[i] = &job->operands[i];
    job->job.operands = job->pointers;
    jm__operand__init(operand);
    operand->name = name;
    SET_FIELD(*operand, type, (Jm__Type)type);
    operand->offset = job->binding.offsets[i] = offset;
    operand->n_sizes = operand->n_strides = 2;
    operand->sizes = memcpy(job->sizes[i], (int64_t[]){rows, columns}, sizeof job->sizes[i]);
    operand->strides = memcpy(job->strides[i], (int64_t[]){by_columns ? 1 : columns, by_columns ? rows : 1},
                              sizeof job->strides[i]);
    job->binding.memory[i] = memory;
}

void own_job_copy(struct own_job *job, struct memory *to, struct memory *from, uint64_t bytes) {
    *job = (struct own_job){.job = JM__JOB__INIT};
    job->job.kind = JM__JOB__KIND__APPLY;
    job->job.program = "y = x";
    own_job_add(job, "x", from, 0, JM_U32, 1, (int64_t)bytes / 4, false);
    own_job_add(job, "y", to, 0, JM_U32, 1, (int64_t)bytes / 4, false);
}

/* Returns how long it took. */
static uint64_t run_to_end(struct run *run, struct failure *failure) {
    struct task *task = &run->task;
    uint64_t began = now_ns();
    while (!run->is_exhausted || task->slices_running) {
        enum start_result result = run->is_exhausted ? START_BUSY : backend.start(task, failure);
        bool started = result == START_MORE || result == START_LAST;
        task->slices_started += started;
        task->slices_running += started;
        run->is_exhausted |= result == START_LAST || result == START_FAILED;
        run->status = result == START_FAILED ? failure->code : run->status;
        backend.flush();
        backend.poll();
        if (now_ns() - began > TIME_LIMIT_NS)
            device_lost("kernel %s did not finish a test job", task->kernel->name);
        if (!started && task->slices_running && backend.rest())
            nanosleep(&(struct timespec){.tv_nsec = 10 * MICROSECOND}, NULL);
    }
    uint64_t ended = now_ns();
    backend.retire(task);
    if (run->cause)
        failure_set(failure, run->status, "%s", run->cause);
    free(run->cause);
    return ended - began;
}

jm_status own_job_run(struct own_job *job, const struct kernel *kernel, struct failure *failure) {
    struct description *description;
    struct run run = {0};
    char reason[REASON_TEXT];
    jm_status status = description_build(&job->job, &job->binding, &description, failure);
    if (!status)
        status = description_bind(description, &job->binding, &run.task, failure);
    if (!status && !kernel)
        status = table_choose(description, NULL, &kernel, reason, failure);
    else if (!status && backend.estimate(kernel, &description->problem, reason) < 0)
        status = JM_PENDING;
    if (!status &&
        !(status = backend.prepare(kernel, &description->problem, true, &run.task.prepared, failure))) {
        for (size_t i = 0; i < job->job.n_operands; i++)
            job->binding.memory[i]->version = memory_next_version();
        run.task.problem = &description->problem;
        run.task.kernel = kernel;
        job->run_ns = run_to_end(&run, failure);
        backend.forget(run.task.prepared);
        status = run.status;
    }
    description_free(description);
    return status;
}
