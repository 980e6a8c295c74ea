/* From a job's message to its description: names, types, and the program. */
#include "server/worker/plan/description.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#define INVALID(...) FAIL(failure, JM_ERROR_INVALID, __VA_ARGS__)

/* Leaves room to round any size up to a tile. */
#define MAX_SIZE (INT64_C(1) << 62)

/* The job's program, with its operands and scalars in the problem's order. */
struct program_source {
    struct expr_source source;
    struct expr_operand operands[MAX_SLOTS];
    struct expr_scalar scalars[JM_MAX_SCALARS];
};

static jm_status check_name(const char *name, const char *what, size_t index, struct failure *failure) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (!name || !*name)
        return INVALID("%s number %zu has no name", what, index + 1);
    size_t length = strspn(name, allowed);
    if (name[length] || length > EXPR_MAX_NAME || (name[0] >= '0' && name[0] <= '9'))
        return INVALID("%s number %zu has a bad name: use up to %d letters, digits and underscores, with no "
                       "digit first",
                       what, index + 1, EXPR_MAX_NAME);
    return JM_OK;
}

static jm_status check_names(const Jm__Job *job, struct failure *failure) {
    const char *names[MAX_SLOTS + JM_MAX_SCALARS];
    for (size_t i = 0; i < job->n_operands + job->n_scalars; i++) {
        bool is_operand = i < job->n_operands;
        size_t index = is_operand ? i : i - job->n_operands;
        names[i] = is_operand ? job->operands[index]->name : job->scalars[index]->name;
        if (check_name(names[i], is_operand ? "operand" : "scalar", index, failure))
            return JM_ERROR_INVALID;
        for (size_t j = 0; j < i; j++)
            if (strcmp(names[i], names[j]) == 0)
                return INVALID("the name '%s' is given twice", names[i]);
    }
    return JM_OK;
}

static jm_status read_scalar(const Jm__Scalar *scalar, jm_number *number, struct failure *failure) {
    if (scalar->value_case == JM__SCALAR__VALUE_REAL)
        *number = (jm_number){scalar->has_imag ? JM_COMPLEX : JM_REAL, {.real = scalar->real}, scalar->imag};
    else if (scalar->has_imag)
        return INVALID("scalar '%s' has an imaginary part but no real one", scalar->name);
    else if (scalar->value_case == JM__SCALAR__VALUE_INTEGER)
        *number = (jm_number){.kind = JM_INTEGER, .as.integer = scalar->integer};
    else if (scalar->value_case == JM__SCALAR__VALUE_UNSIGNED_INTEGER)
        *number = (jm_number){.kind = JM_UNSIGNED, .as.unsigned_integer = scalar->unsigned_integer};
    else
        return INVALID("scalar '%s' has no value", scalar->name);
    return JM_OK;
}

jm_status binding_read(const Jm__Job *job, struct binding *binding, struct failure *failure) {
    if (!job)
        return INVALID("the request holds no job");
    bool is_gemm = job->kind == JM__JOB__KIND__GEMM;
    if (job->n_operands > (is_gemm ? MAX_SLOTS : JM_MAX_OPERANDS))
        return INVALID("the job has %zu operands, and the limit is %d%s", job->n_operands, JM_MAX_OPERANDS,
                       is_gemm ? " besides a and b" : "");
    if (job->n_scalars > JM_MAX_SCALARS)
        return INVALID("the job has %zu scalars, and the limit is %d", job->n_scalars, JM_MAX_SCALARS);
    if (check_names(job, failure))
        return JM_ERROR_INVALID;
    for (size_t i = 0; i < job->n_operands; i++) {
        binding->buffer_ids[i] = job->operands[i]->buffer;
        binding->offsets[i] = job->operands[i]->offset;
    }
    for (size_t i = 0; i < job->n_scalars; i++)
        if (read_scalar(job->scalars[i], &binding->scalars[i], failure))
            return JM_ERROR_INVALID;
    return JM_OK;
}

static jm_status describe_operand(const Jm__Operand *operand, struct operand_rule *rule,
                                  struct failure *failure) {
    const char *name = operand->name;
    jm_type type = (jm_type)operand->type;
    if (!operand->has_type)
        return INVALID("operand '%s' has no element type", name);
    if (operand->n_sizes > JM_MAX_RANK)
        return INVALID("operand '%s' has %zu dimensions, and the limit is %d", name, operand->n_sizes,
                       JM_MAX_RANK);
    if (operand->n_strides != operand->n_sizes)
        return INVALID("operand '%s' has %zu sizes but %zu strides", name, operand->n_sizes,
                       operand->n_strides);
    for (size_t i = 0; i < operand->n_sizes; i++)
        if (operand->sizes[i] < 0 || operand->sizes[i] > MAX_SIZE)
            return INVALID("operand '%s' has a size of %" PRId64 ", outside 0 to 2^62", name,
                           operand->sizes[i]);
    if (operand->packing == JM__PACKING__VNNI && (type_size(type) > 2 || operand->n_sizes < 2))
        return INVALID("operand '%s' cannot be VNNI-packed: that takes a matrix of 8- or 16-bit elements",
                       name);
    if (!extent_of(type, (jm_packing)operand->packing, operand->n_sizes, operand->sizes, operand->strides,
                   &rule->extent))
        return INVALID("operand '%s' reaches outside its buffer: it spans more than 2^46 bytes", name);
    memcpy(rule->name, name, strlen(name) + 1);
    rule->slot = UNUSED_SLOT;
    rule->element_size = type_size(type);
    rule->alignment = alignment_class(operand->offset, rule->element_size);
    return JM_OK;
}

static jm_status describe_values(struct description *description, const Jm__Job *job,
                                 const struct binding *binding, struct failure *failure) {
    for (int i = 0; i < description->operand_count; i++) {
        jm_status status = describe_operand(job->operands[i], &description->operands[i], failure);
        if (status || (status = binding_check_buffer(binding, i, description->operands[i].name, failure)))
            return status;
        description->operands[i].on_device = binding->memory[i]->on_device;
    }
    for (int i = 0; i < description->scalar_count; i++)
        description->scalars[i] = (struct scalar_rule){UNUSED_SLOT, number_class_of(&binding->scalars[i]),
                                                       number_is_zero(&binding->scalars[i])};
    return JM_OK;
}

static int find_operand(const Jm__Job *job, const char *name) {
    for (size_t i = 0; i < job->n_operands; i++)
        if (strcmp(job->operands[i]->name, name) == 0)
            return (int)i;
    return -1;
}

static int find_scalar(const Jm__Job *job, const char *name) {
    for (size_t i = 0; i < job->n_scalars; i++)
        if (strcmp(job->scalars[i]->name, name) == 0)
            return (int)i;
    return -1;
}

static jm_status read_product(struct description *description, const Jm__Job *job, const Jm__Operand *a,
                              const Jm__Operand *b, struct failure *failure) {
    if (a->n_sizes < 2 || b->n_sizes < 2)
        return INVALID("operand '%s' needs at least 2 dimensions, rows and columns",
                       a->n_sizes < 2 ? "a" : "b");
    struct problem *problem = &description->problem;
    description->a = (jm_type)a->type;
    description->b = (jm_type)b->type;
    description->precision = (jm_precision)job->precision;
    problem->sum_type = type_of_sum(description->a, description->b);
    if (description->a == JM_BOOL || description->b == JM_BOOL)
        return INVALID("operand '%s' is bool, which cannot be multiplied: convert it to u8",
                       description->a == JM_BOOL ? "a" : "b");
    if (!problem->sum_type)
        return INVALID(
            "operands 'a' (%s) and 'b' (%s) cannot be multiplied: they need one type, or two 8-bit "
            "integers, or two 8-bit floats",
            type_name(description->a), type_name(description->b));
    if (description->precision && type_part(description->a) != JM_F32)
        return INVALID("precision %s is for f32 and c64, but operand 'a' is %s",
                       precision_name(description->precision), type_name(description->a));
    if (job->n_tile && (job->n_tile != 3 || !job->tile[0] || !job->tile[1] || !job->tile[2]))
        return INVALID("a tile needs three sizes above zero: m, n and k");
    for (size_t i = 0; i < job->n_tile; i++)
        description->tile[i] = job->tile[i];
    problem->is_product = a->sizes[a->n_sizes - 1] > 0;
    return JM_OK;
}

static void give_slot(struct description *description, const Jm__Job *job, int index, bool is_named,
                      struct program_source *program) {
    int slot = program->source.operand_count++;
    description->operands[index].slot = slot;
    program->operands[slot] = (struct expr_operand){is_named ? description->operands[index].name : NULL,
                                                    (jm_type)job->operands[index]->type};
}

static void give_product_slots(struct description *description, const Jm__Job *job,
                               struct program_source *program) {
    if (!description->problem.is_product)
        return;
    give_slot(description, job, find_operand(job, "a"), false, program);
    give_slot(description, job, find_operand(job, "b"), false, program);
}

static void use_own_program(struct description *description, const Jm__Job *job,
                            struct program_source *program) {
    program->source.text = job->program;
    program->source.acc = description->problem.sum_type;
    program->source.acc_is_zero = description->a && !description->problem.is_product;
    give_product_slots(description, job, program);
    for (int i = 0; i < description->operand_count; i++)
        if (!description->a || (strcmp(description->operands[i].name, "a") != 0 &&
                                strcmp(description->operands[i].name, "b") != 0))
            give_slot(description, job, i, true, program);
    for (int i = 0; i < description->scalar_count; i++) {
        description->scalars[i].slot = i;
        program->scalars[i] = (struct expr_scalar){job->scalars[i]->name, description->scalars[i].class};
    }
    program->source.scalar_count = description->scalar_count;
}

static jm_status check_default_names(const Jm__Job *job, struct failure *failure) {
    static const char unused[] = "%s '%s' is given but never used: with no program, a product computes "
                                 "d = alpha*acc + beta*c, where alpha and beta are scalars";
    for (size_t i = 0; i < job->n_operands; i++) {
        const char *name = job->operands[i]->name;
        if (name[1] || !strchr("abcd", name[0]))
            return INVALID(unused, "operand", name);
    }
    for (size_t i = 0; i < job->n_scalars; i++) {
        const char *name = job->scalars[i]->name;
        if (strcmp(name, "alpha") != 0 && strcmp(name, "beta") != 0)
            return INVALID(unused, "scalar", name);
    }
    return find_operand(job, "d") < 0 ? INVALID("a product with no program needs the operand 'd'") : JM_OK;
}

/* Returns whether the term that this scalar multiplies counts. An absent scalar is 1. */
static bool give_factor(struct description *description, const Jm__Job *job, const char *name, int slot,
                        bool has_term, struct program_source *program) {
    int index = find_scalar(job, name);
    if (!has_term || (index >= 0 && description->scalars[index].is_zero))
        return false;
    program->scalars[slot] =
        (struct expr_scalar){name, index < 0 ? NUMBER_NATURAL : description->scalars[index].class};
    if (index >= 0)
        description->scalars[index].slot = slot;
    return true;
}

/* BLAS's rules: a term whose factor is 0 is left out, and its operands are never read. */
static jm_status use_default_program(struct description *description, const Jm__Job *job,
                                     struct program_source *program, struct failure *failure) {
    if (check_default_names(job, failure))
        return JM_ERROR_INVALID;
    int c = find_operand(job, "c"), beta = find_scalar(job, "beta");
    if (c < 0 && beta >= 0 && !description->scalars[beta].is_zero)
        return INVALID("beta is not 0, but the operand 'c' is not given");
    bool multiplies =
        give_factor(description, job, "alpha", SCALAR_ALPHA, description->problem.is_product, program);
    bool adds = give_factor(description, job, "beta", SCALAR_BETA, c >= 0, program);
    static const char *const texts[2][2] = {{"d = 0", "d = beta*c"},
                                            {"d = alpha*acc", "d = alpha*acc + beta*c"}};
    description->has_default_program = true;
    description->problem.is_product = multiplies;
    program->source.text = texts[multiplies][adds];
    /* With no multiplication to widen, an s32 sum can go to a wider d by the shortcut. */
    if (multiplies && !adds && description->problem.sum_type == JM_S32 && find_scalar(job, "alpha") < 0) {
        program->source.text = "d = acc";
        program->scalars[SCALAR_ALPHA].name = NULL;
    }
    program->source.acc = multiplies ? description->problem.sum_type : JM_TYPE_NONE;
    program->source.scalar_count = 2;
    give_product_slots(description, job, program);
    give_slot(description, job, find_operand(job, "d"), true, program);
    if (adds)
        give_slot(description, job, c, true, program);
    return JM_OK;
}

static bool is_same_kind(jm_type one, jm_type other) {
    return type_is_integer(one) == type_is_integer(other) && type_is_complex(one) == type_is_complex(other);
}

/* beta*c has c's type, so a narrower c wraps or rounds where the sum's type would not. */
static bool multiplies_in(const struct ir_program *ir, jm_type type) {
    for (uint32_t i = 0; i < ir->node_count; i++)
        if (ir->nodes[i].op == IR_MULTIPLY && ir->nodes[i].type != type)
            return false;
    return true;
}

static enum shortcut find_shortcut(const struct description *description,
                                   const struct program_source *program, const struct ir_program *ir) {
    const struct expr_operand *operands = program->operands;
    int count = program->source.operand_count;
    if (!description->problem.is_product) {
        bool copies = count == 2 && ir->node_count == 2 && ir->nodes[0].op == IR_LOAD &&
                      ir->read != ir->written && operands[0].type == operands[1].type;
        return copies ? SHORTCUT_COPY : SHORTCUT_NONE;
    }
    jm_type sum = description->problem.sum_type;
    if (!description->has_default_program || ir->nodes[ir->node_count - 1].type != sum)
        return SHORTCUT_NONE;
    if (operands[SLOT_D].type == JM_BOOL || operands[SLOT_C].type == JM_BOOL)
        return SHORTCUT_NONE;
    if (count <= SLOT_C)
        return SHORTCUT_SCALE;
    bool is_alike = is_same_kind(operands[SLOT_C].type, sum) && multiplies_in(ir, sum);
    return is_alike ? SHORTCUT_SCALE_ADD : SHORTCUT_NONE;
}

static jm_status compile(struct description *description, struct program_source *program,
                         struct failure *failure) {
    struct ir_program *typed, *lowered;
    program->source.operands = program->operands;
    program->source.scalars = program->scalars;
    jm_status status = expr_compile(&program->source, &typed, failure);
    if (status)
        return status;
    struct problem *problem = &description->problem;
    problem->sum_type = expr_sum_type(typed, problem->sum_type);
    problem->shortcut = find_shortcut(description, program, typed);
    status = ir_lower(typed, &lowered, failure);
    free(typed);
    if (status)
        return status;
    problem->program = lowered;
    problem->operand_count = program->source.operand_count;
    problem->scalar_count = program->source.scalar_count;
    for (struct operand_rule *rule = description->operands;
         rule < description->operands + description->operand_count; rule++)
        rule->written = rule->slot != UNUSED_SLOT && lowered->written >> rule->slot & 1;
    return JM_OK;
}

static void set_product_options(struct description *description, const Jm__Job *job) {
    struct problem *problem = &description->problem;
    if (!problem->is_product) {
        problem->sum_type = JM_TYPE_NONE;
        return;
    }
    problem->conjugate_a = job->conjugate_a && type_is_complex(description->a);
    problem->conjugate_b = job->conjugate_b && type_is_complex(description->b);
    problem->tile_m = description->tile[0];
    problem->tile_n = description->tile[1];
    problem->tile_k = description->tile[2];
}

static jm_status fill_in(struct description *description, const Jm__Job *job, const struct binding *binding,
                         struct failure *failure) {
    jm_status status = describe_values(description, job, binding, failure);
    if (status)
        return status;
    const Jm__Operand *a = NULL, *b = NULL;
    if (job->kind == JM__JOB__KIND__GEMM) {
        int a_index = find_operand(job, "a"), b_index = find_operand(job, "b");
        if (a_index < 0 || b_index < 0)
            return INVALID("a product needs the operand '%s'", a_index < 0 ? "a" : "b");
        a = job->operands[a_index];
        b = job->operands[b_index];
        if (read_product(description, job, a, b, failure))
            return JM_ERROR_INVALID;
    } else if (!job->program) {
        return INVALID("an apply job needs a program");
    } else if (job->precision || job->conjugate_a || job->conjugate_b || job->n_tile) {
        return INVALID("a precision, a tile and conjugation are for products, not for apply jobs");
    }

    struct program_source program = {0};
    program.source.acc_may_wrap = a && sum_may_wrap(description->a, description->b, a->sizes[a->n_sizes - 1]);
    if (job->program)
        use_own_program(description, job, &program);
    else
        status = use_default_program(description, job, &program, failure);
    if (status || (status = compile(description, &program, failure)) ||
        (status = description_lay_out(description, job, a, b, failure)))
        return status;
    set_product_options(description, job);
    return description_check_outputs(description, failure);
}

jm_status description_build(const Jm__Job *job, const struct binding *binding,
                            struct description **description, struct failure *failure) {
    *description = calloc(1, sizeof **description + job->n_operands * sizeof(struct operand_rule));
    if (!*description)
        return FAIL_NO_MEMORY(failure);
    (*description)->operand_count = (int)job->n_operands;
    (*description)->scalar_count = (int)job->n_scalars;
    jm_status status = fill_in(*description, job, binding, failure);
    if (status) {
        description_free(*description);
        *description = NULL;
    }
    return status;
}

void description_free(struct description *description) {
    if (description)
        free((void *)description->problem.program);
    free(description);
}

size_t description_bytes(const struct description *description) {
    return malloc_usable_size((void *)description) + malloc_usable_size((void *)description->problem.program);
}
