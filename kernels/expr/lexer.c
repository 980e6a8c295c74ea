#include "kernels/expr/lexer.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/expr/expr.h"

enum { CONTEXT = 100 }; /* characters shown on each side of an error */

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

int name_length(const char *text) {
    int length = 0;
    while (is_letter(text[length]) || (length > 0 && is_digit(text[length])))
        length++;
    return length;
}

/* One column for each byte, so that the caret lines up and a client's text cannot steer a terminal. */
static void make_printable(char *text) {
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = is_space(*text) ? ' ' : '?';
}

static void show_place(const struct lexer *lexer, const char *place, const char *sentence) {
    int line = 1;
    const char *start = lexer->text;
    for (const char *c = start; c < place; c++)
        if (*c == '\n') {
            line++;
            start = c + 1;
        }
    int before = (int)(place - start), after = (int)strcspn(place, "\r\n");
    int column = before > CONTEXT ? CONTEXT : before;
    const char *cut = before > CONTEXT ? "..." : "";
    char excerpt[2 * CONTEXT + 8], where[32] = "";
    snprintf(excerpt, sizeof excerpt, "%s%.*s%s", cut, column + (after > CONTEXT ? CONTEXT : after),
             place - column, after > CONTEXT ? "..." : "");
    make_printable(excerpt);
    if (line > 1)
        snprintf(where, sizeof where, "line %d: ", line);
    failure_set(lexer->failure, JM_ERROR_INVALID, "%s%s\n  %s\n  %*s^", where, sentence, excerpt,
                column + (int)strlen(cut), "");
}

void lexer_fail(struct lexer *lexer, const char *place, const char *format, ...) {
    if (lexer->failed)
        return;
    char sentence[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    make_printable(sentence);
    show_place(lexer, place, sentence);
    lexer->failed = true;
    lexer->token = (struct token){.kind = TOKEN_END, .text = place};
}

static const char *scan_real(const char *text, double *real) {
    char *end = NULL;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return text;
    *real = strtod_l(text, &end, plain);
    freelocale(plain);
    return end;
}

/* Returns what is wrong with the number, or NULL. */
static const char *scan_number(struct token *token) {
    const char *text = token->text;
    bool is_hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    char *digits_end = NULL;
    errno = 0;
    token->number.kind = JM_UNSIGNED;
    token->number.as.unsigned_integer = strtoull(text, &digits_end, is_hex ? 16 : 10);
    const char *end = digits_end, *fault = NULL;
    if (*end == '.' || is_letter(*end)) {
        double real = 0;
        end = scan_real(text, &real);
        token->number = (jm_number){.kind = JM_REAL, .as.real = real};
        if (*end == 'i' || *end == 'j') {
            token->number = (jm_number){.kind = JM_COMPLEX, .imag = real};
            end++;
        }
        fault = isinf(real) ? "this number is too large for f64" : NULL;
    } else if (errno == ERANGE) {
        fault = "this integer does not fit in 64 bits";
    } else if (text[0] == '0' && is_digit(text[1])) {
        fault = "an integer must not start with 0, which in C means octal";
    }
    token->length = (int)(end - text);
    return *end == '.' || is_letter(*end) || is_digit(*end) ? "malformed number" : fault;
}

static int symbol_length(const char *text) {
    if (strchr("~?:;,()", text[0]))
        return 1;
    if (!strchr("+-*/%&|^<>=!", text[0]))
        return 0;
    if (text[1] == text[0] && strchr("<>", text[0]))
        return text[2] == '=' ? 3 : 2;
    return text[1] == '=' || (text[1] == text[0] && strchr("+-*&|", text[0])) ? 2 : 1;
}

/* Returns what is wrong with the token, or NULL. */
static const char *scan_token(struct token *token) {
    const char *text = token->text;
    if (is_digit(text[0]) || (text[0] == '.' && is_digit(text[1]))) {
        token->kind = TOKEN_NUMBER;
        return scan_number(token);
    }
    if (is_letter(text[0])) {
        token->kind = TOKEN_NAME;
        token->length = name_length(text);
        return token->length > EXPR_MAX_NAME ? "a name may have at most 63 characters" : NULL;
    }
    token->kind = TOKEN_SYMBOL;
    token->length = symbol_length(text);
    if (token->length == 0)
        return "this character has no meaning in a program";
    if (token_is(token, "++") || token_is(token, "--"))
        return text[0] == '+' ? "there is no operator '++'" : "there is no operator '--'";
    return token_is(token, "**") ? "there is no operator '**': use pow()" : NULL;
}

struct token lexer_take(struct lexer *lexer) {
    struct token taken = lexer->token;
    if (lexer->failed)
        return taken;
    struct token next = {.kind = TOKEN_END, .text = taken.text + taken.length};
    const char *start = next.text;
    for (; is_space(*start) || *start == '#'; start += *start == '#' ? strcspn(start, "\r\n") : 1)
        next.starts_line |= *start == '\n' || *start == '\r';
    const char *fault = NULL;
    if (*start) {
        next.text = start;
        fault = scan_token(&next);
    }
    lexer->token = next;
    if (fault)
        lexer_fail(lexer, start, "%s", fault);
    return taken;
}

void lexer_start(struct lexer *lexer, const char *text, struct failure *failure) {
    *lexer = (struct lexer){.text = text, .token.text = text, .failure = failure};
    lexer_take(lexer);
}

bool lexer_accept(struct lexer *lexer, const char *symbol) {
    if (!token_is(&lexer->token, symbol))
        return false;
    lexer_take(lexer);
    return true;
}
