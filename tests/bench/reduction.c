#include "tests/bench/reduction.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "kernels/expr/job.h"
#include "kernels/reference/random.h"

const char *script_answer(const struct script *script) {
    static char answer[ANSWER_TEXT];
    if (!script_hear(script, answer, sizeof answer))
        bench_fatal("a peer's process has ended; this suite needs a python3 with NumPy on the PATH");
    return answer;
}

void reduction_show(const struct reduction *reduction, const struct script *script) {
    fprintf(script->commands, "[\"map\", \"%s\", {", reduction->what.task);
    for (size_t i = 0; i < reduction->job.operand_count; i++) {
        const struct reduction_operand *operand = &reduction->what.operands[i];
        fprintf(script->commands, "%s\"%s\": [\"/proc/%d/fd/%d\", \"%s\", %" PRId64 ", %" PRId64 "]",
                i ? ", " : "", operand->name, getpid(), reduction->descriptors[i], type_name(operand->type),
                operand->rows, operand->columns);
    }
    fputs("}]\n", script->commands);
}

static jm_tensor make_on_host(jm_connection *connection, const struct reduction_operand *operand, int seed) {
    jm_tensor tensor = jm_matrix(NULL, 0, operand->type, operand->rows, operand->columns);
    uint64_t count = tensor_count(&tensor);
    bench_must(jm_buffer_host(connection, count * type_size(tensor.type), &tensor.buffer),
               "cannot make a host buffer");
    if (operand->role == INPUT)
        elements_random(tensor.type, jm_buffer_data(tensor.buffer), count, seed);
    if (strcmp(operand->name, "b") != 0)
        return tensor;
    return (jm_tensor){tensor.buffer,        0, tensor.type, JM_PLAIN, 2, {operand->columns, operand->rows},
                       {1, operand->columns}};
}

void reduction_open(struct reduction *reduction, const struct bench_device *device,
                    const struct reduction_case *what, const struct script *judge) {
    *reduction = (struct reduction){.device = device, .what = *what};
    jm_job *job = &reduction->job;
    *job = (jm_job){sizeof *job, strcmp(what->operands[0].name, "a") == 0 ? JM_GEMM : JM_APPLY,
                    .program = reduction->what.program, .operands = reduction->operands};
    for (int i = 0; i < REDUCTION_MAX_OPERANDS && what->operands[i].name; i++, job->operand_count++) {
        reduction->host[i] = make_on_host(device->connection, &what->operands[i], i + 1);
        reduction->operands[i] = (jm_operand){what->operands[i].name, reduction->host[i]};
        bench_must(jm_buffer_share(reduction->host[i].buffer, &reduction->descriptors[i]),
                   "cannot share a buffer");
    }
    reduction_show(reduction, judge);
    script_answer(judge);
    fputs("[\"solve\"]\n", judge->commands);
    script_answer(judge);
}

void reduction_close(struct reduction *reduction) {
    for (size_t i = 0; i < reduction->job.operand_count; i++) {
        if (reduction->on_device)
            jm_buffer_free(reduction->operands[i].tensor.buffer);
        jm_buffer_free(reduction->host[i].buffer);
        close(reduction->descriptors[i]);
    }
}

void reduction_upload(struct reduction *reduction, const char *kept) {
    reduction->on_device = true;
    for (size_t i = 0; i < reduction->job.operand_count; i++) {
        jm_tensor *tensor = &reduction->operands[i].tensor;
        if (kept && strcmp(reduction->operands[i].name, kept) == 0)
            continue;
        tensor->offset = 0;
        bench_must(jm_buffer_device(reduction->device->queue, tensor_count(tensor) * type_size(tensor->type),
                                    &tensor->buffer),
                   "cannot make a device buffer");
        if (reduction->what.operands[i].role == INPUT)
            tensor_copy(reduction->device, *tensor, reduction->host[i]);
    }
}

const char *reduction_run(const struct reduction *reduction) {
    jm_ticket ticket = 0;
    jm_queue *queue = reduction->device->queue;
    if (jm_submit(queue, &reduction->job, &ticket) || jm_wait(queue, ticket, -1, NULL))
        return jm_error();
    for (size_t i = 0; reduction->on_device && i < reduction->job.operand_count; i++)
        if (reduction->what.operands[i].role == OUTPUT)
            tensor_copy(reduction->device, reduction->host[i], reduction->operands[i].tensor);
    return NULL;
}

bool reduction_is_right(const struct script *judge, const char *name, const char *author,
                        bool has_bf16_sums) {
    fprintf(judge->commands, "[\"check\", %s]\n", has_bf16_sums ? "true" : "false");
    bool is_right = strcmp(script_answer(judge), "right") == 0;
    if (!is_right)
        bench_error("%s: %s's result is wrong", name, author);
    return is_right;
}
