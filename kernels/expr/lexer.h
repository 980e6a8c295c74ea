/* Splits a program into tokens, and reports the first error with a caret under its place. */
#pragma once

#include "proto/failure.h"
#include "proto/types.h"

enum token_kind { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_SYMBOL };

struct token {
    enum token_kind kind;
    const char *text;
    int length;
    bool starts_line;
    jm_number number; /* an imaginary literal is JM_COMPLEX */
};

struct lexer {
    const char *text;
    struct token token; /* the next one to be parsed; after an error, always TOKEN_END */
    bool failed;
    struct failure *failure;
};

void lexer_start(struct lexer *lexer, const char *text, struct failure *failure);

/* Returns the current token and moves on. */
struct token lexer_take(struct lexer *lexer);

/* Takes the token if it is this symbol. */
bool lexer_accept(struct lexer *lexer, const char *symbol);

/* Only the first error is kept, so callers carry on as if nothing had happened. */
__attribute__((format(printf, 3, 4))) void lexer_fail(struct lexer *lexer, const char *place,
                                                      const char *format, ...);

/* How many of the leading characters form a name. */
int name_length(const char *text);

static inline bool token_is(const struct token *token, const char *text) {
    int i = 0;
    while (i < token->length && token->text[i] == text[i])
        i++;
    return i == token->length && !text[i];
}

/* For "%.*s". */
#define SPELLING(token) (token)->length, (token)->text
