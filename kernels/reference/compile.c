#include "kernels/reference/compile.h"

#include <string.h>

#include "kernels/expr/expr.h"

static int find_tensor(const struct check_job *job, const char *name) {
    for (int i = 0; i < job->tensor_count; i++)
        if (strcmp(job->tensors[i].name, name) == 0)
            return i;
    return -1;
}

static jm_number scalar_or(const struct check_job *job, const char *name, int otherwise) {
    for (int i = 0; i < job->scalar_count; i++)
        if (strcmp(job->scalars[i].name, name) == 0)
            return job->scalars[i].value;
    return (jm_number){.kind = JM_INTEGER, .as.integer = otherwise};
}

static void use_default_program(const struct check_job *job, struct compiled *compiled,
                                struct expr_source *source, struct expr_operand *operands,
                                struct expr_scalar *scalars) {
    int c = find_tensor(job, "c");
    compiled->scalars[0] = scalar_or(job, "alpha", 1);
    compiled->scalars[1] = scalar_or(job, "beta", c >= 0);
    scalars[0].name = "alpha";
    scalars[1].name = "beta";
    bool adds = !number_is_zero(&compiled->scalars[1]);
    if (c >= 0 && !adds)
        operands[c].name = NULL;
    source->text = adds ? "d = alpha*acc + beta*c" : "d = alpha*acc";
    source->scalar_count = adds ? 2 : 1;
    compiled->reads_factors &= !number_is_zero(&compiled->scalars[0]);
    if (compiled->reads_factors)
        return;
    /* As in BLAS, the first term is left out altogether: alpha times zero could be -0, or NaN. */
    source->text = adds ? "d = beta*c" : "d = 0";
    source->acc = JM_TYPE_NONE;
    source->scalar_count = adds;
    scalars[0].name = "beta";
    compiled->scalars[0] = compiled->scalars[1];
}

jm_status compile_checked_job(const struct check_job *job, struct compiled *compiled,
                              struct failure *failure) {
    if (job->tensor_count > MAX_TENSORS || job->scalar_count > JM_MAX_SCALARS ||
        !(job->program || job->is_product))
        return FAIL(failure, JM_ERROR_INVALID, "the job has no program, or too many operands or scalars");
    struct expr_operand operands[MAX_TENSORS];
    struct expr_scalar scalars[JM_MAX_SCALARS] = {0};
    struct expr_source source = {job->program, operands,          job->tensor_count,
                                 scalars,      job->scalar_count, .acc = JM_TYPE_NONE};
    *compiled = (struct compiled){.a = find_tensor(job, "a"), .b = find_tensor(job, "b")};
    for (int i = 0; i < job->tensor_count; i++)
        operands[i] = (struct expr_operand){job->tensors[i].name, job->tensors[i].type};
    for (int i = 0; i < job->scalar_count; i++) {
        scalars[i].name = job->scalars[i].name;
        compiled->scalars[i] = job->scalars[i].value;
    }
    if (job->is_product) {
        if (compiled->a >= 0 && compiled->b >= 0)
            source.acc = type_of_sum(job->tensors[compiled->a].type, job->tensors[compiled->b].type);
        if (source.acc == JM_TYPE_NONE)
            return FAIL(failure, JM_ERROR_INVALID, "the product lacks an a and a b that can be multiplied");
        source.acc_may_wrap = sum_may_wrap(job->tensors[compiled->a].type, job->tensors[compiled->b].type,
                                           check_size(&job->tensors[compiled->a], 0));
        operands[compiled->a].name = operands[compiled->b].name = NULL;
        compiled->reads_factors = check_size(&job->tensors[compiled->a], 0) > 0;
    }
    if (!job->program)
        use_default_program(job, compiled, &source, operands, scalars);
    for (int i = 0; i < source.scalar_count; i++)
        scalars[i].class = number_class_of(&compiled->scalars[i]);
    return expr_compile(&source, &compiled->program, failure);
}
