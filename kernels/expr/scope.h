/* The names in a program: its operands, scalars and temporaries, and those that are built in. */
#pragma once

#include "kernels/expr/expr.h"
#include "kernels/expr/values.h"

enum { MAX_TEMPORARIES = 256 };

#define TABLE_IS_WRITTEN "'%.*s' is a table of 'take', and cannot be written"

enum symbol_kind { OPERAND, SCALAR, TEMPORARY };
static const char *const symbol_kinds[] = {"operand", "scalar", "temporary"};

struct symbol {
    struct token name;
    enum symbol_kind kind;
    int index; /* among the operands or the scalars */
    bool is_read, is_assigned;
    bool is_table;                    /* take reads it */
    bool holds_top;                   /* its latest value is from row_top or row_argtop */
    struct value values[WIDTH_COUNT]; /* the latest assigned, as each width reads it */
    node_id stored;                   /* for an operand, that value before it is rounded */
};

struct scope {
    struct compiler *compiler;
    const struct expr_source *source;
    int symbol_count, temporary_count;
    bool acc_is_read;
    struct symbol symbols[JOB_OPERANDS + JM_MAX_SCALARS + MAX_TEMPORARIES];
};

/* Declares the source's names. */
void scope_start(struct scope *scope, struct compiler *compiler, const struct expr_source *source);

struct symbol *find_symbol(struct scope *scope, const struct token *name); /* NULL if there is none */
struct value read_name(struct scope *scope, const struct token *name);
struct value read_table(struct scope *scope, const struct token *name, struct value ids);
void set_temporary(struct scope *scope, const struct token *name, const struct value values[WIDTH_COUNT]);

/* After the last statement. */
void check_names_used(struct scope *scope);
void build_stores(struct scope *scope);
