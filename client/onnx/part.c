#include "client/onnx/part.h"

#include <malloc.h>

#include "client/onnx/read.h"

struct part {
    OrtNodeComputeInfo callbacks;
    struct engine *engine;
    const OrtLogger *logger;
    struct model model;
};

struct ort_call {
    struct call call;
    const struct part *part;
    OrtKernelContext *context;
};

static jm_status place_output(const struct call *call, size_t index, struct value shape, void **place,
                              struct failure *failure) {
    OrtStatus *error = NULL;
    OrtValue *tensor = NULL;
    OrtKernelContext *context = ((const struct ort_call *)call)->context;
    ASK(error, KernelContext_GetOutput(context, index, shape.sizes, shape.rank, &tensor));
    ASK(error, GetTensorMutableData(tensor, place));
    jm_status status = error ? FAIL(failure, JM_ERROR_SYSTEM, "%s", ort->GetErrorMessage(error)) : JM_OK;
    ort->ReleaseStatus(error);
    return status;
}

static void log_steps(const struct call *call, jm_graph *graph) {
    const OrtLogger *logger = ((const struct ort_call *)call)->part->logger;
    OrtLoggingLevel level = ORT_LOGGING_LEVEL_FATAL;
    ort->ReleaseStatus(ort->Logger_GetLoggingSeverityLevel(logger, &level));
    size_t count;
    if (level != ORT_LOGGING_LEVEL_VERBOSE || jm_graph_report(graph, NULL, 0, &count))
        return;
    jm_step_report *steps = calloc(count + 1, sizeof *steps);
    for (size_t i = steps && !jm_graph_report(graph, steps, count, &count) ? 0 : count; i < count; i++)
        log_to(logger, level, "fused step %zu of %zu: %u jobs up to job %u, by %s in %.1f us", i + 1, count,
               steps[i].job_count, steps[i].last_job, steps[i].kernel, steps[i].seconds * 1e6);
    free(steps);
}

static OrtStatus *compute(OrtNodeComputeInfo *callbacks, void *state, OrtKernelContext *context) {
    (void)state;
    const struct part *part = (struct part *)callbacks;
    struct value *inputs = calloc(part->model.input_count + 1, sizeof *inputs);
    OrtStatus *error = inputs ? NULL : out_of_memory();
    for (size_t i = 0; inputs && !error && i < part->model.input_count; i++) {
        const OrtValue *tensor = NULL;
        ASK(error, KernelContext_GetInput(context, i, &tensor));
        error = error ? error : read_tensor(tensor, &inputs[i]);
    }
    struct ort_call call = {{&part->model, inputs, place_output, log_steps}, part, context};
    struct failure failure;
    if (!error)
        error = to_ort(engine_run(part->engine, &call.call, &failure), &failure);
    free(inputs);
    return error;
}

/* By now ONNX Runtime has freed its copy of the weights, which malloc would keep. */
static OrtStatus *create_state(OrtNodeComputeInfo *callbacks, OrtNodeComputeContext *context, void **state) {
    (void)context;
    malloc_trim(0);
    *state = callbacks;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *callbacks, void *state) {
    (void)callbacks, (void)state;
}

OrtStatus *part_compile(struct engine *engine, const OrtLogger *logger, const OrtGraph *graph,
                        const OrtNode *fused, OrtNodeComputeInfo **compiled) {
    struct part *part = malloc(sizeof *part);
    if (!part)
        return out_of_memory();
    *part = (struct part){{API_VERSION, create_state, compute, release_state}, engine, .logger = logger};
    *compiled = &part->callbacks;
    struct failure failure;
    OrtStatus *error = read_part(graph, fused, &part->model, &engine->weights);
    return error ? error : to_ort(engine_load(engine, &part->model, &failure), &failure);
}

void part_release(OrtNodeComputeInfo *compiled) {
    struct part *part = (struct part *)compiled;
    if (part)
        arena_free(&part->model.arena);
    free(part);
}
