#include "client/jmctl/files/cell.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "client/jmctl/files/number.h"

#define MINUS_SIGN "\xe2\x88\x92"
#define NOT_AVAILABLE "#N/A|#N/B|#N/D|#NV" /* in a spreadsheet's several languages */
#define NARROW_NO_BREAK_SPACE "\xe2\x80\xaf"

static const char *after(const char *prefix, const char *text) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static const char *after_sign(const char *text) {
    return *text == '-' || *text == '+' ? text + 1 : after(MINUS_SIGN, text);
}

static bool matches(const char *pattern, const char *text) {
    return fnmatch(pattern, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* How many times `mark` sets off thousands in the number: twice in 1,234,567.8, and never in 0,123. */
static int thousands_marks(const char *text, char mark) {
    text = after_sign(text);
    size_t digits = strspn(text, DIGITS);
    if (digits < 1 || digits > 3 || *text == '0')
        return 0;
    int marks = 0;
    for (text += digits; *text == mark && strspn(text + 1, DIGITS) == 3; text += 4)
        marks++;
    return !*text || (*text == (mark == '.' ? ',' : '.') && !strchr(text, mark)) ? marks : 0;
}

char cell_decimal_mark(const char *text) {
    if (strchr(text, '.') && thousands_marks(text, '.') != 1)
        return thousands_marks(text, '.') ? ',' : '.';
    if (strchr(text, ',') && thousands_marks(text, ',') != 1)
        return thousands_marks(text, ',') ? '.' : ',';
    return 0;
}

bool cell_number(const char *text, char decimal_mark, jm_number *number) {
    char plain[1100], *out = plain; /* room for every digit of any f64 */
    char thousands_mark = decimal_mark == '.' ? ',' : '.';
    if (decimal_mark == '.' && number_parse_saved(text, number))
        return true;
    if (strlen(text) >= sizeof plain ||
        (strchr(text, thousands_mark) && !thousands_marks(text, thousands_mark)))
        return false;
    if (after(MINUS_SIGN, text) > text)
        *out++ = '-';
    for (text = after(MINUS_SIGN, text); *text;) {
        if (*text != thousands_mark)
            *out++ = *text == decimal_mark ? '.' : *text;
        const char *group = after(NO_BREAK_SPACE, after(NARROW_NO_BREAK_SPACE, ++text));
        text = group > text && strspn(group, DIGITS) == 3 ? group : text;
    }
    *out = '\0';
    if (*plain != '(' || out[-1] != ')')
        return number_parse_saved(plain, number);
    out[-1] = '\0'; /* NumPy's (1+2j); but (5) is an accountant's negative number */
    return number_parse(plain + 1, number) && number->kind == JM_COMPLEX;
}

/* In UTF-8, these three bytes lead currency signs, punctuation and wide digits; the others lead letters. */
static bool starts_letter(unsigned char byte) {
    return isalpha(byte) || (byte >= 0xc0 && !strchr("\xc2\xe2\xef", byte));
}

enum cell_kind cell_kind(const char *text) {
    jm_number number;
    if (cell_number(text, '.', &number) || cell_number(text, ',', &number))
        return cell_is_whole(text) ? CELL_WHOLE : isnan(number_real(&number)) ? CELL_NAN : CELL_DECIMAL;
    if (matches("@(true|false)", text))
        return CELL_TRUTH;
    if (!*text || matches("@(n/a|<na>|null|none|" NOT_AVAILABLE ")", text))
        return CELL_EMPTY;
    if (*text == '#' || matches("[12][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*", text))
        return *text != '#' || starts_comment(text) ? CELL_NAME : CELL_OTHER;
    while (*text && !isdigit((unsigned char)*text) && !starts_letter(*text))
        text++;
    return starts_letter(*text) ? CELL_NAME : CELL_OTHER;
}

bool cell_is_whole(const char *text) {
    text = after_sign(text);
    return *text && !text[strspn(text, DIGITS)];
}

bool starts_comment(const char *text) {
    size_t hashes = strspn(text, "#"), length = strcspn(text, ",; \t\r\n");
    char word[24] = "";
    if (hashes != 1)
        return hashes && !(hashes > 2 && text[hashes] && strchr(",;\t", text[hashes]));
    memcpy(word, text, length < sizeof word ? length : 0);
    return fnmatch("@(#+([!a-z!?])[!?]|" NOT_AVAILABLE ")", word, FNM_EXTMATCH) != 0;
}
