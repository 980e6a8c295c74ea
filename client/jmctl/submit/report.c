#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/jmctl/files/number.h"
#include "client/jmctl/submit/task.h"
#include "client/jmctl/submit/tensor.h"
#include "kernels/reference/elements.h"

enum { MAX_PRINTED_VALUES = 1024 };

static bool is_printed(const struct task *task, const struct matrix *matrix) {
    return matrix->is_written && !saves_outputs(task) &&
           tensor_count(&matrix->tensor) <= MAX_PRINTED_VALUES && tensor_count(&matrix->tensor) > 0 &&
           !task->checked.wrong;
}

/* Of the product alone; a complex multiply-add is 8 operations. */
static double gflops(const struct task *task) {
    if (task->job.kind != JM_GEMM)
        return 0;
    const jm_tensor *a = &task->matrices[MATRIX_A].tensor;
    double operations = (type_is_complex(a->type) ? 8.0 : 2.0) * (double)a->sizes[a->rank - 1];
    int64_t sizes[JM_MAX_RANK];
    job_product_shape(&task->job, sizes);
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        operations *= (double)sizes[axis];
    return operations / task->median.seconds / 1e9;
}

/* JSON */

/* JSON has no infinity, NaN or complex numbers, and jansson no u64: those are strings. */
static json_t *element_json(jm_type type, const void *element) {
    jm_number value = element_read(type, element);
    char text[NUMBER_TEXT];
    if (type == JM_BOOL)
        return json_boolean(value.as.integer);
    if (value.kind == JM_REAL && isfinite(value.as.real))
        return json_real(value.as.real);
    if (type_is_integer(type) && number_class_of(&value) != NUMBER_U64)
        return json_integer(value.as.integer);
    return json_string(element_text(type, element, text));
}

static json_t *values_json(const struct shape *shape, uint32_t dimension, struct walk *walk) {
    if (dimension == shape->rank)
        return element_json(walk->tensor->type, walk_next(walk));
    json_t *values = json_array();
    for (int64_t i = 0; i < shape->sizes[dimension]; i++)
        values = json_append(values, values_json(shape, dimension + 1, walk));
    return values;
}

static json_t *matrix_json(const struct task *task, const struct matrix *matrix) {
    json_t *shape = json_array();
    for (uint32_t i = 0; i < matrix->shape.rank; i++)
        shape = json_append(shape, json_integer(matrix->shape.sizes[i]));
    json_t *object = json_pack("{ss so}", "type", type_name(matrix->tensor.type), "shape", shape);
    if (!is_printed(task, matrix))
        return object;
    return json_with(object, "values",
                     values_json(&matrix->shape, 0, &(struct walk){.tensor = &matrix->tensor}));
}

static json_t *report_json(const struct task *task) {
    json_t *operands = json_object();
    FOR_EACH_MATRIX (matrix, task)
        operands = json_with(operands, matrix->name, matrix_json(task, matrix));
    const struct timing *median = &task->median;
    json_t *report = json_pack("{ss ss ss sf sf sf sf sf sI sb so}", "device", jm_queue_device(task->queue),
                               "kernel", task->report.kernel, "reason", task->report.reason, "seconds",
                               median->seconds, "gflops", gflops(task), "queue_seconds",
                               median->queue_seconds, "copy_seconds", median->copy_seconds, "compute_seconds",
                               median->compute_seconds, "runs", (json_int_t)(task->repeat ? task->repeat : 1),
                               "resident", task->is_resident, "operands", operands);
    if (!task->check)
        return report;
    const struct check_result *check = &task->checked;
    return json_with(report, "check",
                     json_pack("{sb sI sI sI}", "passed", !check->wrong, "elements",
                               (json_int_t)check->positions, "checked", (json_int_t)check->checked, "wrong",
                               (json_int_t)check->wrong));
}

/* Text */

static void print_heading(const struct matrix *matrix, const struct walk *walk) {
    printf("# %s", matrix->name);
    uint32_t batches = matrix->shape.rank > 2 ? matrix->shape.rank - 2 : 0;
    for (uint32_t i = 0; i < batches; i++)
        printf("%s%" PRId64, i ? ", " : "[", walk->index[i]);
    puts(batches ? "]" : "");
}

/* In columns, with headings as comments, so that what is printed reads back as a text matrix. */
static void print_values(const struct matrix *matrix, bool needs_name) {
    const jm_tensor *tensor = &matrix->tensor;
    const struct shape *shape = &matrix->shape;
    uint64_t count = tensor_count(tensor), columns = shape->rank ? shape->sizes[shape->rank - 1] : 1;
    uint64_t per_matrix = shape->rank > 2 ? columns * shape->sizes[shape->rank - 2] : count;
    struct walk walk = {.tensor = tensor};
    char text[NUMBER_TEXT];
    size_t width = 0;
    for (uint64_t i = 0; i < count; i++) {
        size_t length = strlen(cell_text(tensor->type, walk_next(&walk), i == 0, text));
        width = length > width ? length : width;
    }
    for (uint64_t i = 0; i < count; i++) {
        if (i % per_matrix == 0 && (needs_name || shape->rank > 2))
            print_heading(matrix, &walk);
        printf("%*s%s", (int)width, cell_text(tensor->type, walk_next(&walk), i == 0, text),
               (i + 1) % columns ? "  " : "\n");
    }
}

static void describe_operands(FILE *stream, const struct task *task) {
    char text[SHAPE_TEXT];
    const char *label = "inputs ";
    FOR_EACH_MATRIX (matrix, task)
        if (is_input(matrix)) {
            fprintf(stream, "%s  %s: %s %s", label, matrix->name, shape_text(&matrix->shape, text),
                    type_name(matrix->tensor.type));
            if (own_type(matrix) != matrix->tensor.type)
                fprintf(stream, " (promoted from %s)", type_name(own_type(matrix)));
            label = ",";
        }
    fputc('\n', stream);
    FOR_EACH_MATRIX (matrix, task) {
        if (!matrix->is_written)
            continue;
        fprintf(stream, "result   %s: %s %s", matrix->name, shape_text(&matrix->shape, text),
                type_name(matrix->tensor.type));
        if (matrix->destination && !task->checked.wrong)
            fprintf(stream, ", saved as %s", ESCAPED(matrix->destination));
        else if (!is_printed(task, matrix) && !task->checked.wrong)
            fprintf(stream, ", not saved (use -o %s=FILE)", matrix->name);
        fputc('\n', stream);
    }
}

static void describe_time(FILE *stream, const struct task *task) {
    const struct timing *median = &task->median;
    char total[QUANTITY_TEXT], queue[QUANTITY_TEXT], copy[QUANTITY_TEXT], compute[QUANTITY_TEXT];
    fprintf(stream, "time     %s (queue %s, copy %s, compute %s)", seconds_text(median->seconds, total),
            seconds_text(median->queue_seconds, queue), seconds_text(median->copy_seconds, copy),
            seconds_text(median->compute_seconds, compute));
    if (task->repeat > 1)
        fprintf(stream, ", the median of %" PRIu32 " runs", task->repeat);
    fputc('\n', stream);
    if (gflops(task) >= 0.1)
        fprintf(stream, "speed    %.1f GFLOP/s\n", gflops(task));
}

static void describe_check(FILE *stream, const struct task *task) {
    const struct check_result *check = &task->checked;
    if (check->wrong) {
        fprintf(stream, "check    FAILED: %" PRIu64 " of %" PRIu64 " elements are wrong\n", check->wrong,
                check->checked);
        return;
    }
    fputs("check    passed: ", stream);
    if (check->checked < check->positions)
        fprintf(stream, "a sample of %" PRIu64 " of ", check->checked);
    fprintf(stream, "%" PRIu64 " elements; the worst error is %.2g of its bound", check->positions,
            check->worst);
    if (check->undecided)
        fprintf(stream, "; rounding leaves %" PRIu64 " undecided", check->undecided);
    for (int i = 0; i < task->matrix_count; i++)
        if (check->left_out >> i & 1)
            fprintf(stream, "; %s is too costly to check", task->job.operands[i].name);
    fputc('\n', stream);
}

static void describe(FILE *stream, const struct task *task) {
    fprintf(stream, "device   %s%s\n", jm_queue_device(task->queue),
            task->is_resident   ? ", with the operands resident in its memory"
            : task->did_not_fit ? ", with the operands in host memory, as they do not fit in its own"
                                : "");
    fprintf(stream, "kernel   %s%s%s\n", task->report.kernel, *task->report.reason ? ": " : "",
            task->report.reason);
    describe_operands(stream, task);
    describe_time(stream, task);
    if (task->check)
        describe_check(stream, task);
}

jm_status print_report(const struct task *task, struct failure *failure) {
    if (task->json)
        return print_json(report_json(task), failure);
    int written = 0;
    bool output_has_result = false;
    FOR_EACH_MATRIX (matrix, task) {
        written += matrix->is_written;
        output_has_result |= is_printed(task, matrix) || is_standard_output(matrix->destination);
    }
    describe(output_has_result ? stderr : stdout, task);
    FOR_EACH_MATRIX (matrix, task)
        if (is_printed(task, matrix))
            print_values(matrix, written > 1);
    return JM_OK;
}
