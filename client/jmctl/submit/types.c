#include <stdlib.h>
#include <string.h>

#include "client/jmctl/submit/task.h"
#include "kernels/expr/lexer.h"

/* Promotion, as in NumPy */

/* Bits of significand and of exponent. NumPy takes f64 to hold any integer. */
struct reach {
    int digits, exponent;
};

static struct reach reach_of(jm_type type) {
    if (type_is_integer(type))
        return (struct reach){type_size(type) == 8 ? reach_of(JM_F64).digits : 8 * type_size(type), 5};
    int digits = type_fraction_bits(type_part(type)) + 1;
    return (struct reach){digits, 8 * type_size(type_part(type)) - digits};
}

static bool holds(jm_type wide, jm_type narrow) {
    if (type_is_integer(wide)) {
        bool needs_sign_bit = type_is_unsigned(narrow) && !type_is_unsigned(wide);
        return type_is_integer(narrow) && type_is_unsigned(narrow) >= type_is_unsigned(wide) &&
               type_size(wide) >= type_size(narrow) + needs_sign_bit;
    }
    return type_is_complex(wide) >= type_is_complex(narrow) &&
           reach_of(wide).digits >= reach_of(narrow).digits &&
           reach_of(wide).exponent >= reach_of(narrow).exponent;
}

static jm_type promoted(jm_type x, jm_type y) {
    static const jm_type smallest_first[] = {JM_S16,  JM_U16, JM_S32, JM_U32, JM_S64, JM_U64, JM_F16,
                                             JM_BF16, JM_F32, JM_F64, JM_C32, JM_C64, JM_C128};
    const jm_type *type = smallest_first;
    while (!holds(*type, x) || !holds(*type, y))
        type++;
    return *type;
}

/* Returns the sum's type, which is wide enough for its length. */
static jm_type settle_product(struct task *task) {
    jm_type *a = &task->matrices[MATRIX_A].tensor.type, *b = &task->matrices[MATRIX_B].tensor.type;
    const struct shape *shape = &task->matrices[MATRIX_A].shape;
    int64_t terms = shape->rank ? shape->sizes[shape->rank - 1] : 0;
    terms /=
        (*a == JM_BOOL ? INT8_MAX : 1) * (*b == JM_BOOL ? INT8_MAX : 1); /* a mask adds less to the sum */
    /* 0 and 1 fit any type; two masks multiply to counts. */
    if (*a == JM_BOOL || *b == JM_BOOL)
        *a = *b = *a != JM_BOOL ? *a : *b != JM_BOOL ? *b : JM_U8;
    if (type_of_sum(*a, *b) == JM_TYPE_NONE)
        *a = *b = promoted(*a, *b);
    jm_type sum = sum_may_wrap(*a, *b, terms) ? JM_S64 : type_of_sum(*a, *b);
    struct matrix *d = find_matrix(task, "d");
    if (d && !d->tensor.type)
        d->tensor.type = type_is_integer(*a) || type_size(*a) == 1 ? sum : *a;
    return sum;
}

/* Outputs */

static bool program_reads(const char *program, const char *name) {
    struct failure ignored; /* compiling reports it */
    struct lexer lexer;
    for (lexer_start(&lexer, program, &ignored); lexer.token.kind != TOKEN_END;) {
        struct token token = lexer_take(&lexer);
        if (!lexer_accept(&lexer, "=") && token_is(&token, name))
            return true;
    }
    return false;
}

/* With no -o to name them, the new outputs are a product's d and whatever is assigned but never read. */
static jm_status add_implied_outputs(struct task *task, struct failure *failure) {
    const char *program = task->job.program;
    struct failure ignored;
    struct lexer lexer;
    jm_status status = JM_OK;
    for (lexer_start(&lexer, program, &ignored); !status && lexer.token.kind != TOKEN_END;) {
        struct token token = lexer_take(&lexer);
        if (token.kind != TOKEN_NAME || token.length > EXPR_MAX_NAME || !lexer_accept(&lexer, "="))
            continue;
        char name[EXPR_MAX_NAME + 1];
        snprintf(name, sizeof name, "%.*s", SPELLING(&token));
        bool is_d = task->job.kind == JM_GEMM && strcmp(name, "d") == 0;
        struct matrix *added;
        if (!has_scalar(task, name) && (is_d || !program_reads(program, name)))
            status = find_or_add_matrix(task, name, &added, failure);
    }
    return status;
}

static jm_status use_default_program(struct task *task, struct failure *failure) {
    FOR_EACH_MATRIX (matrix, task) {
        matrix->is_written = strcmp(matrix->name, "d") == 0;
        matrix->is_read = is_factor(task, matrix) || strcmp(matrix->name, "c") == 0;
        if (is_input(matrix) && !matrix->is_read && !matrix->is_written)
            return BAD_ARGUMENT(failure,
                                "%s=%s is never used: without --apply, the matrices are a, b, c and d, and "
                                "alpha and beta are numbers",
                                matrix->name, ESCAPED(matrix->source));
    }
    return JM_OK;
}

static jm_status compile_program(struct task *task, jm_type sum, struct failure *failure) {
    struct expr_operand operands[MAX_MATRICES];
    struct expr_scalar scalars[JM_MAX_SCALARS];
    for (int i = 0; i < task->matrix_count; i++) {
        const struct matrix *matrix = &task->matrices[i];
        operands[i] =
            (struct expr_operand){is_factor(task, matrix) ? NULL : matrix->name, matrix->tensor.type};
    }
    for (size_t i = 0; i < task->job.scalar_count; i++)
        scalars[i] = (struct expr_scalar){task->scalars[i].name, number_class_of(&task->scalars[i].value)};
    struct expr_source source = {task->job.program,           operands,  task->matrix_count, scalars,
                                 (int)task->job.scalar_count, .acc = sum};
    struct ir_program *program;
    jm_status status = expr_compile(&source, &program, failure);
    if (status)
        return status;
    for (int i = 0; i < task->matrix_count; i++) {
        struct matrix *matrix = &task->matrices[i];
        matrix->is_read = is_factor(task, matrix) || program->read >> i & 1;
        matrix->is_written = program->written >> i & 1;
        if (!matrix->tensor.type)
            matrix->tensor.type = expr_written_type(program, i);
    }
    free(program);
    return JM_OK;
}

static jm_status check_roles(const struct task *task, struct failure *failure) {
    bool has_input = false;
    FOR_EACH_MATRIX (matrix, task) {
        const char *name = matrix->name;
        has_input = has_input || is_input(matrix);
        if (matrix->destination && !matrix->is_written)
            return BAD_ARGUMENT(failure, "-o %s=%s: the job does not write %s%s", name,
                                ESCAPED(matrix->destination), name,
                                task->job.program ? "" : "; its result is d");
        if (!is_input(matrix) && matrix->is_read)
            return BAD_ARGUMENT(failure, "%s has no values to read: give them as %s=FILE", name, name);
        if (!is_input(matrix) && !matrix->is_written)
            return BAD_ARGUMENT(failure, "%s names %s, which is not an operand",
                                matrix->asked_type ? "--type" : "--layout", name);
    }
    return has_input
               ? JM_OK
               : BAD_ARGUMENT(failure, "apply needs an input, as NAME=FILE, to give the result its shape");
}

jm_status settle_types(struct task *task, struct failure *failure) {
    struct matrix *d;
    jm_status status = JM_OK;
    if (!task->job.program)
        status = find_or_add_matrix(task, "d", &d, failure);
    else if (!saves_outputs(task))
        status = add_implied_outputs(task, failure);
    if (status)
        return status;
    FOR_EACH_MATRIX (matrix, task)
        matrix->tensor.type = own_type(matrix);
    jm_type sum = task->job.kind == JM_GEMM ? settle_product(task) : JM_TYPE_NONE;
    status = task->job.program ? compile_program(task, sum, failure) : use_default_program(task, failure);
    return status ? status : check_roles(task, failure);
}
