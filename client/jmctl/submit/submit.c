/* jmctl submit */
#include "client/jmctl/submit/task.h"

/* All that can be refused without the daemon. */
static jm_status prepare(struct task *task, int argc, char **argv, struct failure *failure) {
    jm_status status = parse_task(task, argc, argv, failure);
    if (!status)
        status = open_inputs(task, failure);
    if (!status)
        status = describe_task(task, failure);
    return status ? status : check_destinations(task, failure);
}

static jm_status execute(struct task *task, struct failure *failure) {
    jm_status status = connect_to_daemon(&task->connection, failure);
    if (!status)
        status = from_libjm(jm_queue_open(task->connection, task->device, &task->queue), failure);
    if (!status)
        status = load_operands(task, failure);
    return status ? status : run_job(task, failure);
}

static jm_status check(struct task *task, struct failure *failure) {
    struct check_job job = {.job = task->job};
    for (int i = 0; i < task->matrix_count; i++) {
        const struct matrix *matrix = &task->matrices[i];
        job.before[i] = jm_buffer_data(matrix->original ? matrix->original : matrix->tensor.buffer);
        job.after[i] = jm_buffer_data(matrix->tensor.buffer);
    }
    jm_status status = check_job(&job, &task->checked, failure);
    if (!status && task->checked.left_out && !task->checked.checked)
        failure_set(failure, JM_ERROR_SYSTEM, "even one element of the result would take too long to check");
    else if (!status)
        return JM_OK;
    return FAIL(failure, JM_ERROR_SYSTEM, "the check failed: %s%s", failure->text,
                saves_outputs(task) ? "; no file was written" : "");
}

static jm_status conclude(struct task *task, struct failure *failure) {
    jm_status status = task->check ? check(task, failure) : JM_OK;
    if (!status)
        status = save_outputs(task, failure);
    if (status && !task->checked.wrong)
        return status;
    jm_status printed = print_report(task, failure);
    return printed ? printed : status;
}

int submit_command(int argc, char **argv) {
    struct task task = {0};
    struct failure failure;
    interrupts_start();
    jm_status status = prepare(&task, argc, argv, &failure);
    if (!status)
        status = execute(&task, &failure);
    if (!status)
        status = conclude(&task, &failure);
    FOR_EACH_MATRIX (matrix, &task)
        matrix_file_close(&matrix->file);
    jm_disconnect(task.connection);
    return finish(status, &failure);
}
