/* The programs that reductions are made for, which back ends fuse, and those that chance would seldom write.
 */
#include <string.h>

#include "client/selftest/trial.h"

enum { ALONG_ROWS = 1, ALLOWS_EMPTY = 2 };

/* X is the value that is reduced: acc, or an operand of the type `x`. K is a top's k.
 * An operand is NAME:TYPE:EXTENT, and an output if its name starts with y. The types are
 *   F a float; A any that is not complex; Z any at all: one of each in a trial
 *   W a float as wide as a sum; P for positions; I for the indices of a table */
static const struct idiom {
    const char *program, *operands;
    char x;
    int flags;
} favourites[] = {{"y = row_top(X, K); yi = row_argtop(X, K)", "y:W:mk yi:P:mk", 'A', ALONG_ROWS},
                  {"y = row_argmin(norms - 2*X)", "y:P:m1 norms:W:1n", 'F', 0},
                  {"e = exp(X - row_max(X)); y = e / row_sum(e)", "y:F:mn", 'F', 0},
                  {"c = X - row_mean(X); y = c * rsqrt(row_mean(c*c) + 1e-5) * g + h", "y:F:mn g:F:1n h:F:1n",
                   'F', 0},
                  {"y = row_sum(X)", "y:Z:m1", 'Z', ALLOWS_EMPTY}},
  others[] = {
      {"y = row_argtop(2*X - norms, K)", "y:P:mk norms:W:1n", 'F', ALONG_ROWS},
      {"y = row_top(keep ? X : -inf, K)", "y:F:mk keep:A:1n", 'F', ALONG_ROWS},
      {"s = X * g; y = row_top(s, K); yi = row_argtop(s, K); ys = row_sum(s)",
       "y:W:mk yi:P:mk ys:W:m1 g:F:m1", 'F', ALONG_ROWS},
      {"s = norms - 2*X; yi = row_argmin(s); y = row_min(s) + row_sum(q*q)",
       "y:W:m1 yi:P:m1 norms:W:1n q:F:mw", 'F', 0},
      {"y = take(table, row_argmax(X))", "y:Z:mw table:Z:nw", 'A', ALONG_ROWS},
      {"y = take(table, ids) + X", "y:F:mn table:F:tn ids:I:m1", 'F', ALONG_ROWS},
      {"y = take(table, ids); ym = row_max(X)", "y:Z:mw ym:A:m1 table:Z:tw ids:I:m1", 'A', ALONG_ROWS},
      {"y = row_sum(take(table, ids) * X)", "y:W:m1 table:F:tn ids:I:m1", 'F', ALONG_ROWS},
      {"y = X - row_logsumexp(X)", "y:F:mn", 'F', ALLOWS_EMPTY},
      {"y = row_logsumexp(col <= row ? X : -inf)", "y:W:m1", 'F', ALLOWS_EMPTY},
      {"y = X * rsqrt(row_mean(X*X) + 1e-6) * g", "y:F:mn g:F:1n", 'F', ALLOWS_EMPTY},
      {"yr = row_mean(X); c = X - row_mean(X); y = c / sqrt(row_mean(c*c))", "y:F:mn yr:W:m1", 'F',
       ALLOWS_EMPTY},
      {"s = row_max(abs(X)) / 127; ys = s; y = s8(X / s)", "y:A:mn ys:W:m1", 'F', 0},
      {"y = row_mean(X)", "y:Z:m1", 'Z', ALLOWS_EMPTY},
      {"y = col_sum(row_sum(X))", "y:Z:11", 'Z', ALLOWS_EMPTY},
      {"y = row_sum(X); yc = col_sum(X)", "y:Z:m1 yc:Z:1n", 'Z', ALLOWS_EMPTY},
      {"y = X - row_mean(X) - col_mean(X) + col_mean(row_mean(X))", "y:W:mn", 'F', ALLOWS_EMPTY},
      {"y = row_max(X); yi = row_argmax(X); yl = row_min(X); yj = row_argmin(X)",
       "y:A:m1 yi:P:m1 yl:A:m1 yj:P:m1", 'A', 0},
      {"y = col == row_argmax(X); yc = row_sum(X == row_max(X))", "y:A:mn yc:P:m1", 'A', 0},
      {"y = col_argmin(row_max(X)); yt = col_max(row_logsumexp(X))", "y:P:11 yt:W:11", 'F', 0},
      {"y = row_sum(X > 0); ya = X", "y:P:m1 ya:A:mn", 'A', ALLOWS_EMPTY}};

struct types {
    jm_type real, ordered, any;
    bool is_wide; /* acc is f64, or of 64-bit integers */
};

static struct types roll_types(struct dice *dice, jm_type sum) {
    static const jm_type usual[] = {JM_BF16, JM_BF16, JM_F32, JM_F32, JM_F16};
    struct types types = {ANY_OF(dice, usual), .is_wide = sum && type_size(type_part(sum)) == 8};
    types.real = one_in(dice, 6) ? roll_type(dice, REAL, REAL) : types.real;
    types.ordered = one_in(dice, 3) ? roll_type(dice, INTEGER, REAL) : types.real;
    types.any = type_is_complex(sum) ? roll_type(dice, COMPLEX, COMPLEX)
                : one_in(dice, 2)    ? roll_type(dice, INTEGER, COMPLEX)
                                     : types.real;
    return types;
}

static jm_type type_for(char letter, const struct types *types, struct dice *dice) {
    static const jm_type positions[] = {JM_S32, JM_S32, JM_U32, JM_U16, JM_S8, JM_F32, JM_BF16};
    switch (letter) {
    case 'F':
        return types->real;
    case 'A':
        return types->ordered;
    case 'Z':
        return types->any;
    case 'W':
        return types->is_wide || types->real == JM_F64 ? JM_F64 : JM_F32;
    case 'P':
        return one_in(dice, 4) ? ANY_OF(dice, positions) : JM_S64;
    default:
        return (jm_type)roll_between(dice, JM_S8, JM_U64);
    }
}

static void add_operands(struct trial *trial, const struct idiom *idiom, struct dice *dice, jm_type sum) {
    struct types types = roll_types(dice, sum);
    char name[NAME_TEXT], letter = 0, extent[3];
    int length = 0;
    for (const char *word = idiom->operands;
         sscanf(word, " %7[^:]:%c:%2s%n", name, &letter, extent, &length) == 3; word += length) {
        struct view *view = add_view(trial, name, type_for(letter, &types, dice), *name != 'y', *name == 'y');
        memcpy(view->extent, extent, sizeof view->extent);
        view->is_table = strcmp(name, "table") == 0;
        view->is_index = letter == 'I';
    }
    if (!sum)
        memcpy(add_view(trial, "x", type_for(idiom->x, &types, dice), true, false)->extent, "mn", 2);
}

/* The same work along the other axis. */
static void transpose(struct trial *trial) {
    for (char *c = trial->program; *c; c++)
        if (strncmp(c, "row", 3) == 0 || strncmp(c, "col", 3) == 0)
            memmove(c, *c == 'r' ? "col" : "row", 3);
    for (struct view *view = trial->views; view < trial->views + trial->view_count; view++) {
        char rows = view->extent[0], columns = view->extent[1];
        view->extent[0] = (char)(columns == 'n' ? 'm' : columns);
        view->extent[1] = (char)(rows == 'm' ? 'n' : rows);
    }
}

bool write_idiom(struct trial *trial, struct dice *dice, jm_type sum, bool is_favourite) {
    int choices = sum && !one_in(dice, 4) ? 2 : COUNT_OF(favourites); /* the first two are a product's */
    const struct idiom *idiom = is_favourite ? &favourites[roll(dice, choices)] : &ANY_OF(dice, others);
    add_operands(trial, idiom, dice, sum);
    const char *x = !sum ? "x" : type_is_complex(sum) && idiom->x != 'Z' ? "real(acc)" : "acc";
    for (const char *c = idiom->program; *c; c++)
        if (*c == 'X')
            put_text(trial, "%s", x);
        else if (*c == 'K')
            put_text(trial, "%d", trial->top);
        else
            put_text(trial, "%c", *c);
    if (!(idiom->flags & ALONG_ROWS) && one_in(dice, 4))
        transpose(trial);
    return idiom->flags & ALLOWS_EMPTY;
}
