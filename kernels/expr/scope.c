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

static struct value source_value(struct scope *scope, enum ir_op op, jm_type element, int index) {
    struct ir_node node = {.op = op, .type = widened(element), .index = index};
    return strong_value(build(&scope->compiler->builder, node), element);
}

static struct value read_symbol(struct scope *scope, struct symbol *symbol, const struct token *use) {
    symbol->is_read = true;
    if (symbol->is_assigned && !symbol->values[scope->compiler->width].node)
        FAIL_AT(scope, use, "in 64 bits, '%.*s' has a signed value and one of 2^63 or more: cast one",
                SPELLING(use));
    if (symbol->is_assigned)
        return symbol->values[scope->compiler->width];
    if (symbol->kind == SCALAR)
        return scalar_value(scope->compiler, symbol->index, scope->source->scalars[symbol->index].class);
    jm_type element = scope->source->operands[symbol->index].type;
    if (element == JM_BOOL)
        return is_true(scope->compiler, source_value(scope, IR_LOAD, JM_U8, symbol->index));
    if (element != JM_TYPE_NONE)
        return source_value(scope, IR_LOAD, element, symbol->index);
    FAIL_AT(scope, use, "'%.*s' is a new output, and has no value until it is assigned", SPELLING(use));
    return no_value();
}

static struct value read_acc(struct scope *scope) {
    const struct expr_source *source = scope->source;
    scope->acc_is_read = true;
    if (source->acc_is_zero)
        return zero_value(scope->compiler, source->acc);
    bool is_wide = source->acc_may_wrap && !scope->compiler->goes_to_s32;
    struct value acc = source_value(scope, IR_ACC, is_wide ? JM_S64 : source->acc, 0);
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
            return source_value(scope, built_ins[i].op, JM_S64, 0);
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
