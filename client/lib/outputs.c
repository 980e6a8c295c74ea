#include "client/lib/outputs.h"

#include <stdio.h>
#include <string.h>

#include "kernels/expr/lexer.h"

static bool is_assignment(const struct token *sign) {
    bool compares = sign->length == 2 && strchr("=!<>", sign->text[0]);
    return sign->kind == TOKEN_SYMBOL && sign->text[sign->length - 1] == '=' && !compares;
}

/* Moves from the '(' of a take to its ')', marking the names that are read, and returns the table's type.
 * The types of the indices do not go into the result. */
static jm_type pass_take(const jm_job *job, struct lexer *lexer, struct target *targets, struct target *end,
                         const struct target *current) {
    lexer_take(lexer);
    jm_type type = JM_TYPE_NONE;
    for (size_t i = 0; i < job->operand_count; i++)
        type = token_is(&lexer->token, job->operands[i].name) ? job->operands[i].tensor.type : type;
    for (int depth = 1; depth > 0 && lexer->token.kind != TOKEN_END;) {
        struct token token = lexer_take(lexer);
        depth += token_is(&token, "(") - token_is(&token, ")");
        for (struct target *target = targets; target < end; target++)
            target->is_read |=
                target != current && token_is(&token, target->name) && !token_is(&lexer->token, "(");
    }
    return type;
}

int find_targets(const jm_job *job, jm_type acc_type, struct target targets[MAX_TARGETS]) {
    struct failure ignored; /* compiling reports it */
    struct lexer lexer;
    struct target *end = targets, *current = NULL;
    lexer_start(&lexer, job->program ? job->program : DEFAULT_PROGRAM, &ignored);
    while (lexer.token.kind != TOKEN_END && end < targets + MAX_TARGETS) {
        struct token token = lexer_take(&lexer);
        if (token.kind != TOKEN_NAME)
            continue;
        *end = (struct target){0};
        snprintf(end->name, sizeof end->name, "%.*s", SPELLING(&token));
        struct target *named = targets; /* `end` if it is not a target */
        while (strcmp(named->name, end->name) != 0)
            named++;
        if (is_assignment(&lexer.token)) {
            current = named;
            current->is_read = false;
            end += named == end;
        } else if (current && token_is(&token, "take") && token_is(&lexer.token, "(")) {
            current->types |= 1U << pass_take(job, &lexer, targets, end, current);
        } else if (current && token_is(&lexer.token, "(")) {
            current->is_cast |= type_named(named->name) != JM_TYPE_NONE;
        } else if (current) {
            int operand = job_operand(job, named->name);
            if (operand >= 0 || token_is(&token, "acc"))
                current->types |= 1U << (operand >= 0 ? job->operands[operand].tensor.type : acc_type);
            current->types |= named->types;
            current->is_cast |= named->is_cast;
            named->is_read |= named != current;
        }
    }
    return (int)(end - targets);
}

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

/* Integers come before reals, and those before complex types; then the smaller comes first. */
static int promotion_rank(jm_type type) {
    return (type_is_complex(type) ? 2 : type_is_real(type)) * type_size(JM_C128) + type_size(type);
}

jm_type promoted_type(uint32_t types) {
    types &= ~(1U << JM_TYPE_NONE | 1U << JM_BOOL); /* 0 and 1 fit any type */
    jm_type best = types ? JM_C128 : JM_U8;
    for (jm_type type = JM_F64; type_is_valid(type); type++) {
        uint32_t left = types;
        while (left && holds(type, __builtin_ctz(left)))
            left &= left - 1;
        if (!left && type != JM_BOOL && promotion_rank(type) < promotion_rank(best))
            best = type;
    }
    return best;
}
