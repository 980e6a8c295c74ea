/* Statements, expressions and names. One pass builds the nodes; there is no syntax tree. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/expr/expr.h"
#include "kernels/expr/values.h"

enum { MAX_DEPTH = 200, MAX_TEMPORARIES = 256, MAX_GIVEN_OPERANDS = JM_MAX_OPERANDS + 2 };

enum symbol_kind { OPERAND, SCALAR, TEMPORARY };
static const char *const kind_names[] = {"operand", "scalar", "temporary"};

struct symbol {
    struct token name;
    enum symbol_kind kind;
    int index; /* among the operands or the scalars */
    bool is_read, is_assigned;
    struct value values[WIDTH_COUNT]; /* the latest assigned, as each width reads it */
    node_id stored;                   /* for an operand, that value before it is rounded */
};

struct parser {
    struct compiler compiler;
    const struct expr_source *source;
    int depth, symbol_count, temporary_count;
    bool acc_is_read;
    bool goes_to_s32; /* what is being parsed is stored or cast to one */
    struct symbol symbols[MAX_GIVEN_OPERANDS + JM_MAX_SCALARS + MAX_TEMPORARIES];
};

#define REFUSE(parser, token, ...) lexer_fail(&(parser)->compiler.lexer, (token)->text, __VA_ARGS__)

/* What an expression gives once it has failed. */
static struct value no_value(void) {
    return strong_value(0, JM_S32);
}

static struct symbol *find_symbol(struct parser *parser, const struct token *name) {
    for (int i = 0; i < parser->symbol_count; i++) {
        const struct token *known = &parser->symbols[i].name;
        if (known->length == name->length && memcmp(known->text, name->text, name->length) == 0)
            return &parser->symbols[i];
    }
    return NULL;
}

static struct symbol *add_symbol(struct parser *parser, struct token name, enum symbol_kind kind, int index) {
    struct symbol *symbol = &parser->symbols[parser->symbol_count++];
    *symbol = (struct symbol){.name = name, .kind = kind, .index = index};
    return symbol;
}

static jm_status declare(struct parser *parser, const char *text, enum symbol_kind kind, int index,
                         struct failure *failure) {
    if (!text)
        return JM_OK;
    struct token name = {.kind = TOKEN_NAME, .text = text, .length = name_length(text)};
    if (name.length == 0 || name.length > EXPR_MAX_NAME || text[name.length])
        return FAIL(
            failure, JM_ERROR_INVALID,
            "the %s name '%.80s' is not valid: use up to %d letters, digits and _, with no digit first",
            kind_names[kind], text, EXPR_MAX_NAME);
    if (find_symbol(parser, &name))
        return FAIL(failure, JM_ERROR_INVALID, "the name '%s' is given twice", text);
    add_symbol(parser, name, kind, index);
    return JM_OK;
}

static struct value source_value(struct parser *parser, enum ir_op op, jm_type element, int index) {
    struct ir_node node = {.op = op, .type = widened(element), .index = index};
    return strong_value(build(&parser->compiler.builder, node), element);
}

static struct value read_symbol(struct parser *parser, struct symbol *symbol, const struct token *use) {
    symbol->is_read = true;
    if (symbol->is_assigned && !symbol->values[parser->compiler.width].node)
        REFUSE(parser, use, "in 64 bits, '%.*s' has a signed value and one of 2^63 or more: cast one",
               SPELLING(use));
    if (symbol->is_assigned)
        return symbol->values[parser->compiler.width];
    if (symbol->kind == SCALAR)
        return scalar_value(&parser->compiler, symbol->index, parser->source->scalars[symbol->index].class);
    jm_type element = parser->source->operands[symbol->index].type;
    if (element == JM_BOOL)
        return is_true(&parser->compiler, source_value(parser, IR_LOAD, JM_U8, symbol->index));
    if (element != JM_TYPE_NONE)
        return source_value(parser, IR_LOAD, element, symbol->index);
    REFUSE(parser, use, "'%.*s' is a new output, and has no value until it is assigned", SPELLING(use));
    return no_value();
}

static struct value read_acc(struct parser *parser) {
    const struct expr_source *source = parser->source;
    parser->acc_is_read = true;
    if (source->acc_is_zero)
        return zero_value(&parser->compiler, source->acc);
    bool is_wide = source->acc_may_wrap && !parser->goes_to_s32;
    struct value acc = source_value(parser, IR_ACC, is_wide ? JM_S64 : source->acc, 0);
    acc.element = source->acc;
    return acc;
}

static struct value read_built_in(struct parser *parser, const struct token *name) {
    static const struct {
        const char *name;
        enum ir_op op;
        double value;
    } built_ins[] = {{"row", IR_ROW, 0},        {"col", IR_COL, 0},
                     {"batch", IR_BATCH, 0},    {"inf", IR_CONSTANT, INFINITY},
                     {"nan", IR_CONSTANT, NAN}, {"pi", IR_CONSTANT, M_PI}};
    const struct expr_source *source = parser->source;
    if (token_is(name, "acc") && source->acc != JM_TYPE_NONE)
        return read_acc(parser);
    for (size_t i = 0; i < sizeof built_ins / sizeof *built_ins; i++) {
        if (!token_is(name, built_ins[i].name))
            continue;
        if (built_ins[i].op != IR_CONSTANT)
            return source_value(parser, built_ins[i].op, JM_S64, 0);
        return literal_value(&parser->compiler, (jm_number){.kind = JM_REAL, .as.real = built_ins[i].value});
    }
    const char *hint = "";
    if (token_is(name, "acc"))
        hint = ": only a product has one";
    else if (source->acc != JM_TYPE_NONE && (token_is(name, "a") || token_is(name, "b")))
        hint = ": a program sees the factors only as their product, acc";
    else if (is_function(name))
        hint = ": the function of that name needs arguments";
    REFUSE(parser, name, "unknown name '%.*s'%s", SPELLING(name), hint);
    return no_value();
}

static void refuse_token(struct parser *parser, const char *expected) {
    struct token found = parser->compiler.lexer.token;
    if (found.kind == TOKEN_END)
        REFUSE(parser, &found, "expected %s, but the program ends", expected);
    else
        REFUSE(parser, &found, "expected %s, not '%.*s'", expected, SPELLING(&found));
}

static void expect(struct parser *parser, const char *symbol, const char *description) {
    if (!lexer_accept(&parser->compiler.lexer, symbol))
        refuse_token(parser, description);
}

static struct value parse_expression(struct parser *parser);

static struct value parse_call(struct parser *parser, const struct token *name) {
    struct lexer *lexer = &parser->compiler.lexer;
    const struct symbol *shadow = find_symbol(parser, name);
    if (shadow)
        REFUSE(parser, name, "the %s '%.*s' is not a function", kind_names[shadow->kind], SPELLING(name));
    if (!is_function(name))
        REFUSE(parser, name, "unknown function '%.*s'", SPELLING(name));
    struct value arguments[MAX_ARGUMENTS];
    int count = 0;
    enum width outer = parser->compiler.width;
    bool went_to_s32 = parser->goes_to_s32;
    if (cast_named(name)) {
        parser->compiler.width = width_for(cast_named(name));
        parser->goes_to_s32 = cast_named(name) == JM_S32;
    }
    if (!token_is(&lexer->token, ")"))
        do {
            struct value argument = parse_expression(parser);
            if (count < MAX_ARGUMENTS)
                arguments[count] = argument;
            count++;
        } while (lexer_accept(lexer, ","));
    expect(parser, ")", "',' or ')'");
    parser->compiler.width = outer;
    parser->goes_to_s32 = went_to_s32;
    parser->compiler.subject = *name;
    return lexer->failed ? no_value() : call_function(&parser->compiler, arguments, count);
}

static struct value parse_primary(struct parser *parser) {
    struct lexer *lexer = &parser->compiler.lexer;
    if (lexer->token.kind == TOKEN_NUMBER)
        return literal_value(&parser->compiler, lexer_take(lexer).number);
    if (lexer->token.kind == TOKEN_NAME) {
        struct token name = lexer_take(lexer);
        if (lexer_accept(lexer, "("))
            return parse_call(parser, &name);
        struct symbol *symbol = find_symbol(parser, &name);
        return symbol ? read_symbol(parser, symbol, &name) : read_built_in(parser, &name);
    }
    expect(parser, "(", "a value");
    if (lexer->failed)
        return no_value();
    struct value value = parse_expression(parser);
    expect(parser, ")", "')'");
    return value;
}

/* Every cycle of the grammar passes through here, so this bounds the stack. */
static struct value nested(struct parser *parser, struct value (*parse)(struct parser *)) {
    if (parser->depth == MAX_DEPTH) {
        REFUSE(parser, &parser->compiler.lexer.token, "the expression nests more than %d deep", MAX_DEPTH);
        return no_value();
    }
    parser->depth++;
    struct value value = parse(parser);
    parser->depth--;
    return value;
}

static struct value parse_unary(struct parser *parser) {
    struct lexer *lexer = &parser->compiler.lexer;
    if (lexer->token.kind != TOKEN_SYMBOL || lexer->token.length != 1 || !strchr("+-~!", *lexer->token.text))
        return parse_primary(parser);
    struct token symbol = lexer_take(lexer);
    struct value value = nested(parser, parse_unary);
    parser->compiler.subject = symbol;
    return apply_unary(&parser->compiler, *symbol.text, value);
}

static struct value parse_binary(struct parser *parser, int lowest_precedence) {
    struct lexer *lexer = &parser->compiler.lexer;
    struct value left = parse_unary(parser);
    for (int previous = 0;;) {
        const struct binary_operator *binary = binary_operator_of(&lexer->token);
        if (!binary || binary->precedence < lowest_precedence)
            return left;
        struct token symbol = lexer_take(lexer);
        if (binary->precedence == previous &&
            (binary->form == COMPARISON || binary->form == MIRRORED_COMPARISON))
            REFUSE(parser, &symbol, "comparisons do not chain: join them with &&, as in 0 < x && x < 1");
        previous = binary->precedence;
        struct value right = parse_binary(parser, binary->precedence + 1);
        parser->compiler.subject = symbol;
        left = apply_binary(&parser->compiler, binary, left, right);
    }
}

static struct value parse_conditional(struct parser *parser) {
    struct lexer *lexer = &parser->compiler.lexer;
    struct value condition = parse_binary(parser, 0);
    struct token symbol = lexer->token;
    if (!lexer_accept(lexer, "?"))
        return condition;
    struct value chosen = parse_expression(parser);
    expect(parser, ":", "':'");
    struct value other = parse_expression(parser);
    parser->compiler.subject = symbol;
    return choose(&parser->compiler, condition, chosen, other);
}

static struct value parse_expression(struct parser *parser) {
    return nested(parser, parse_conditional);
}

/* The right side of a statement. `compound` is the operator of one such as +=, or NULL. */
static struct value parse_assigned(struct parser *parser, const struct token *name, const struct token *sign,
                                   const struct binary_operator *compound) {
    if (!compound)
        return parse_expression(parser);
    struct symbol *target = find_symbol(parser, name);
    struct value old = target ? read_symbol(parser, target, name) : read_built_in(parser, name);
    struct value change = parse_expression(parser);
    parser->compiler.subject = *sign;
    return apply_binary(&parser->compiler, compound, old, change);
}

static void assign_operand(struct parser *parser, struct symbol *operand, const struct token *name,
                           const struct token *sign, const struct binary_operator *compound) {
    struct compiler *compiler = &parser->compiler;
    jm_type element = parser->source->operands[operand->index].type;
    compiler->width = width_for(element);
    parser->goes_to_s32 = element == JM_S32;
    struct value value = parse_assigned(parser, name, sign, compound);
    if (compiler->lexer.failed)
        return;
    element = element == JM_TYPE_NONE ? value.element : element;
    compiler->subject = *name;
    operand->is_assigned = true;
    operand->stored = node_to_store(compiler, value, element);
    value = cast_value(compiler, value, element);
    for (enum width width = 0; width < WIDTH_COUNT; width++)
        operand->values[width] = value;
}

/* What it will be stored to is not yet known, so it is built in every width. A failure in a wide one counts
 * only if that is read. The narrowest comes last, and leaves the lexer after the statement. */
static void assign_temporary(struct parser *parser, const struct token *name, const struct token *sign,
                             const struct binary_operator *compound) {
    struct compiler *compiler = &parser->compiler;
    struct value values[WIDTH_COUNT];
    struct failure ignored;
    const struct lexer start = compiler->lexer;
    parser->goes_to_s32 = false;
    for (int width = WIDTH_COUNT - 1; width >= 0; width--) {
        compiler->width = width;
        compiler->lexer = start;
        compiler->lexer.failure = width == FOR_32_BITS ? start.failure : &ignored;
        values[width] = parse_assigned(parser, name, sign, compound);
        values[width] = compiler->lexer.failed ? no_value() : values[width];
    }
    if (compiler->lexer.failed)
        return;
    struct symbol *symbol = find_symbol(parser, name);
    if (!symbol && parser->temporary_count++ == MAX_TEMPORARIES) {
        REFUSE(parser, name, "a program may have at most %d temporaries", MAX_TEMPORARIES);
        return;
    }
    if (!symbol)
        symbol = add_symbol(parser, *name, TEMPORARY, 0);
    symbol->is_assigned = true;
    memcpy(symbol->values, values, sizeof values);
}

/* The operator in a token such as +=, or NULL. */
static const struct binary_operator *compound_operator(struct token token) {
    if (token.kind != TOKEN_SYMBOL || token.text[--token.length] != '=')
        return NULL;
    const struct binary_operator *binary = binary_operator_of(&token);
    return binary && binary->form == ARITHMETIC ? binary : NULL;
}

static void parse_statement(struct parser *parser) {
    struct lexer *lexer = &parser->compiler.lexer;
    if (lexer->token.kind != TOKEN_NAME)
        refuse_token(parser, "a name to assign to");
    struct token name = lexer_take(lexer), sign = lexer->token;
    const struct binary_operator *compound = compound_operator(sign);
    if (compound)
        lexer_take(lexer);
    else
        expect(parser, "=", "'='");
    struct symbol *target = find_symbol(parser, &name);
    if (!target || target->kind == TEMPORARY)
        assign_temporary(parser, &name, &sign, compound);
    else if (target->kind == OPERAND)
        assign_operand(parser, target, &name, &sign, compound);
    else
        REFUSE(parser, &name, "the scalar '%.*s' cannot be assigned", SPELLING(&name));
    bool next_line = lexer->token.kind == TOKEN_NAME && lexer->token.starts_line;
    if (lexer->token.kind != TOKEN_END && !next_line)
        expect(parser, ";", "an operator or ';'");
}

static void check_names_used(struct parser *parser) {
    struct token end = parser->compiler.lexer.token;
    bool writes = false;
    for (int i = parser->symbol_count - 1; i >= 0; i--) {
        const struct symbol *symbol = &parser->symbols[i];
        writes |= symbol->kind == OPERAND && symbol->is_assigned;
        if (symbol->kind == TEMPORARY && !symbol->is_read)
            REFUSE(parser, &symbol->name, "'%.*s' is not an operand, and as a temporary it is never read",
                   SPELLING(&symbol->name));
        else if (!symbol->is_read && !symbol->is_assigned)
            REFUSE(parser, &end, "the %s '%.*s' is given but never used", kind_names[symbol->kind],
                   SPELLING(&symbol->name));
    }
    if (!writes)
        REFUSE(parser, &end, "the program writes no operand");
    if (parser->source->acc != JM_TYPE_NONE && !parser->acc_is_read)
        REFUSE(parser, &end, "a product's program must use acc");
}

static void build_stores(struct parser *parser) {
    struct builder *builder = &parser->compiler.builder;
    for (int i = 0; i < parser->symbol_count; i++) {
        const struct symbol *symbol = &parser->symbols[i];
        if (symbol->kind != OPERAND || !symbol->is_assigned)
            continue;
        struct ir_node store = {.op = IR_STORE, .index = symbol->index, .arguments = {symbol->stored}};
        store.type = builder->nodes[symbol->stored].type;
        store.value.u32 = symbol->values[0].element;
        build(builder, store);
    }
}

static jm_status parse_program(struct parser *parser, struct ir_program **program, struct failure *failure) {
    const struct expr_source *source = parser->source;
    for (int i = 0; i < source->operand_count; i++)
        if (declare(parser, source->operands[i].name, OPERAND, i, failure))
            return JM_ERROR_INVALID;
    for (int i = 0; i < source->scalar_count; i++)
        if (declare(parser, source->scalars[i].name, SCALAR, i, failure))
            return JM_ERROR_INVALID;
    struct lexer *lexer = &parser->compiler.lexer;
    struct builder *builder = &parser->compiler.builder;
    builder_start(builder);
    lexer_start(lexer, source->text, failure);
    if (lexer->token.kind == TOKEN_END)
        REFUSE(parser, &lexer->token, "the program is empty");
    while (lexer->token.kind != TOKEN_END)
        if (!lexer_accept(lexer, ";"))
            parse_statement(parser);
    check_names_used(parser);
    build_stores(parser);
    /* An overflow comes first, since the errors that follow from it would mislead. */
    return lexer->failed && !builder->overflowed ? JM_ERROR_INVALID
                                                 : builder_finish(builder, program, failure);
}

jm_status expr_compile(const struct expr_source *source, struct ir_program **program,
                       struct failure *failure) {
    *program = NULL;
    if (strnlen(source->text, EXPR_MAX_TEXT + 1) > EXPR_MAX_TEXT)
        return FAIL(failure, JM_ERROR_INVALID, "the program is longer than %d characters", EXPR_MAX_TEXT);
    if (source->operand_count > MAX_GIVEN_OPERANDS || source->scalar_count > JM_MAX_SCALARS)
        return FAIL(failure, JM_ERROR_INVALID, "a program may have at most %d operands and %d scalars",
                    JM_MAX_OPERANDS, JM_MAX_SCALARS);
    struct parser *parser = malloc(sizeof *parser); /* not cleared: a short program touches little of it */
    if (!parser)
        return FAIL_NO_MEMORY(failure);
    parser->source = source;
    parser->depth = parser->symbol_count = parser->temporary_count = parser->compiler.recasts_cleared = 0;
    parser->acc_is_read = false;
    jm_status status = parse_program(parser, program, failure);
    free(parser);
    return status;
}
