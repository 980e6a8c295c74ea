#include "kernels/expr/scope.h"

#include <math.h>
#include <string.h>

#include "kernels/expr/conversions.h"
#include "kernels/expr/functions.h"

#define FAIL_AT(scope, token, ...) lexer_fail(&(scope)->compiler->lexer, (token)->text, __VA_ARGS__)

struct symbol *find_symbol(struct scope *scope, const struct token *name) {
    for (int i = 0; i < scope->symbol_count; i++) {
        const struct token *known = &scope->symbols[i].name;
        if (known->length == name->length && memcmp(known->text, name->text, name->length) == 0)
            return &scope->symbols[i];
    }
    return NULL;
}

static struct symbol *add_symbol(struct scope *scope, struct token name, enum symbol_kind kind, int index) {
    struct symbol *symbol = &scope->symbols[scope->symbol_count++];
    *symbol = (struct symbol){.name = name, .kind = kind, .index = index};
    return symbol;
}

static void declare(struct scope *scope, const char *text, enum symbol_kind kind, int index) {
    if (text)
        add_symbol(scope, (struct token){.kind = TOKEN_NAME, .text = text, .length = name_length(text)}, kind,
                   index);
}

void scope_start(struct scope *scope, struct compiler *compiler, const struct expr_source *source) {
    scope->compiler = compiler;
    scope->source = source;
    scope->symbol_count = scope->temporary_count = 0;
    scope->acc_is_read = false;
    for (int i = 0; i < source->operand_count; i++)
        declare(scope, source->operands[i].name, OPERAND, i);
    for (int i = 0; i < source->scalar_count; i++)
        declare(scope, source->scalars[i].name, SCALAR, i);
}

static struct value source_value(struct scope *scope, enum ir_op op, jm_type element) {
    return strong_value(build_op(&scope->compiler->builder, op, widened(element), 0, 0, 0), element);
}

/* From the row that `ids` names, or with no `ids` from the element's own. */
static struct value read_operand(struct scope *scope, const struct symbol *symbol, const struct token *use,
                                 node_id ids) {
    jm_type type = scope->source->operands[symbol->index].type, element = type == JM_BOOL ? JM_U8 : type;
    if (type == JM_TYPE_NONE) {
        FAIL_AT(scope, use, "'%.*s' is a new output, and has no value until it is assigned", SPELLING(use));
        return no_value();
    }
    struct ir_node node = {
        .op = ids ? IR_TAKE : IR_LOAD, .type = widened(element), .index = symbol->index, .arguments = {ids}};
    struct value value = strong_value(build(&scope->compiler->builder, node), element);
    return type == JM_BOOL ? is_true(scope->compiler, value) : value;
}

static void refuse_shared_table(struct scope *scope, const struct token *use) {
    FAIL_AT(scope, use,
            "'%.*s' is a table of 'take', and cannot also be read directly: give it under a second name",
            SPELLING(use));
}

static struct value read_symbol(struct scope *scope, struct symbol *symbol, const struct token *use) {
    symbol->is_read = true;
    if (symbol->is_table)
        refuse_shared_table(scope, use);
    if (symbol->holds_top)
        FAIL_AT(scope, use, "'%.*s' is from row_top or row_argtop, which can only be stored", SPELLING(use));
    if (symbol->is_assigned && !symbol->values[scope->compiler->width].node)
        FAIL_AT(scope, use, "in 64 bits, '%.*s' has a signed value and one of 2^63 or more: cast one",
                SPELLING(use));
    if (symbol->is_assigned)
        return symbol->values[scope->compiler->width];
    if (symbol->kind == SCALAR)
        return scalar_value(scope->compiler, symbol->index, scope->source->scalars[symbol->index].class);
    return read_operand(scope, symbol, use, 0);
}

static struct value empty_sum(struct builder *builder, jm_type type) {
    node_id zero =
        build(builder, (struct ir_node){.op = IR_CONSTANT, .type = type_part(type), .index = IR_EMPTY_SUM});
    return strong_value(type_is_complex(type) ? build_op(builder, IR_COMPLEX, type, zero, zero, 0) : zero,
                        type);
}

static struct value read_acc(struct scope *scope) {
    const struct expr_source *source = scope->source;
    scope->acc_is_read = true;
    if (source->acc_is_zero)
        return empty_sum(&scope->compiler->builder, source->acc);
    bool is_wide = source->acc_may_wrap && !scope->compiler->goes_to_s32;
    struct value acc = source_value(scope, IR_ACC, is_wide ? JM_S64 : source->acc);
    acc.element = source->acc;
    return acc;
}

static struct value read_built_in(struct scope *scope, const struct token *name) {
    static const struct {
        const char *name;
        enum ir_op op;
        double value;
    } built_ins[] = {{"row", IR_ROW, 0},        {"col", IR_COL, 0},
                     {"batch", IR_BATCH, 0},    {"inf", IR_CONSTANT, INFINITY},
                     {"nan", IR_CONSTANT, NAN}, {"pi", IR_CONSTANT, M_PI}};
    const struct expr_source *source = scope->source;
    if (token_is(name, "acc") && source->acc != JM_TYPE_NONE)
        return read_acc(scope);
    for (size_t i = 0; i < sizeof built_ins / sizeof *built_ins; i++) {
        if (!token_is(name, built_ins[i].name))
            continue;
        if (built_ins[i].op != IR_CONSTANT)
            return source_value(scope, built_ins[i].op, JM_S64);
        return literal_value(scope->compiler, (jm_number){.kind = JM_REAL, .as.real = built_ins[i].value});
    }
    const char *hint = "";
    if (token_is(name, "acc"))
        hint = ": only a product has one";
    else if (source->acc != JM_TYPE_NONE && (token_is(name, "a") || token_is(name, "b")))
        hint = ": a program sees the factors only as their product, acc";
    else if (is_function(name))
        hint = ": the function of that name needs arguments";
    FAIL_AT(scope, name, "unknown name '%.*s'%s", SPELLING(name), hint);
    return no_value();
}

struct value read_name(struct scope *scope, const struct token *name) {
    struct symbol *symbol = find_symbol(scope, name);
    return symbol ? read_symbol(scope, symbol, name) : read_built_in(scope, name);
}

struct value read_table(struct scope *scope, const struct token *name, struct value ids) {
    struct compiler *compiler = scope->compiler;
    struct symbol *table = find_symbol(scope, name);
    if (!table)
        read_built_in(scope, name); /* for its hints */
    if (!table || table->kind != OPERAND) {
        FAIL_AT(scope, name, "the table of 'take' must be an operand");
        return no_value();
    }
    if (table->is_assigned)
        FAIL_AT(scope, name, TABLE_IS_WRITTEN, SPELLING(name));
    if (table->is_read && !table->is_table)
        refuse_shared_table(scope, name);
    if (!type_is_integer(value_type(compiler, ids)) || ids.element == JM_BOOL)
        FAIL_AT(scope, &compiler->subject, "the indices of 'take' must be integers, not %s",
                type_name(ids.element));
    table->is_read = table->is_table = true;
    /* The cast saturates, so no u64 becomes negative. */
    return compiler->lexer.failed ? no_value()
                                  : read_operand(scope, table, name, cast_value(compiler, ids, JM_S64).node);
}

void set_temporary(struct scope *scope, const struct token *name, const struct value values[WIDTH_COUNT]) {
    struct symbol *symbol = find_symbol(scope, name);
    if (!symbol && scope->temporary_count++ == MAX_TEMPORARIES) {
        FAIL_AT(scope, name, "a program may have at most %d temporaries", MAX_TEMPORARIES);
        return;
    }
    if (!symbol)
        symbol = add_symbol(scope, *name, TEMPORARY, 0);
    symbol->is_assigned = true;
    memcpy(symbol->values, values, sizeof symbol->values);
}

void check_names_used(struct scope *scope) {
    struct token end = scope->compiler->lexer.token;
    bool writes = false;
    for (int i = scope->symbol_count - 1; i >= 0; i--) {
        const struct symbol *symbol = &scope->symbols[i];
        writes |= symbol->kind == OPERAND && symbol->is_assigned;
        if (symbol->kind == TEMPORARY && !symbol->is_read)
            FAIL_AT(scope, &symbol->name, "'%.*s' is not an operand, and as a temporary it is never read",
                    SPELLING(&symbol->name));
        else if (!symbol->is_read && !symbol->is_assigned)
            FAIL_AT(scope, &end, "the %s '%.*s' is given but never used", symbol_kinds[symbol->kind],
                    SPELLING(&symbol->name));
    }
    if (!writes)
        FAIL_AT(scope, &end, "the program writes no operand");
    if (scope->source->acc != JM_TYPE_NONE && !scope->acc_is_read)
        FAIL_AT(scope, &end, "a product's program must use acc");
}

void build_stores(struct scope *scope) {
    struct builder *builder = &scope->compiler->builder;
    for (int i = 0; i < scope->symbol_count; i++) {
        const struct symbol *symbol = &scope->symbols[i];
        if (symbol->kind != OPERAND || !symbol->is_assigned)
            continue;
        struct ir_node store = {.op = IR_STORE, .index = symbol->index, .arguments = {symbol->stored}};
        store.type = builder->nodes[symbol->stored].type;
        store.value.u32 = symbol->values[0].element;
        build(builder, store);
    }
}
