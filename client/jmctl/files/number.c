#include "client/jmctl/files/number.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/elements.h"

static bool parse_integer(const char *text, jm_number *number) {
    bool negative = *text == '-';
    const char *digits = text + (negative || *text == '+');
    if (!isdigit((unsigned char)*digits))
        return false;
    char *end;
    errno = 0;
    bool hexadecimal = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x';
    uint64_t magnitude = strtoull(digits, &end, hexadecimal ? 16 : 10);
    /* -0 is left to the reals, which keep its sign. */
    if (*end || errno || (negative && magnitude - 1 > INT64_MAX))
        return false;
    *number = (jm_number){.kind = negative || magnitude <= INT64_MAX ? JM_INTEGER : JM_UNSIGNED,
                          .as.unsigned_integer = negative ? -magnitude : magnitude};
    return true;
}

/* Returns what follows the real number at `text`, or NULL if there is none. */
static const char *parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end == text || isspace((unsigned char)*text) ? NULL : end;
}

static bool is_imaginary_unit(const char *text) {
    return strcmp(text, "i") == 0 || strcmp(text, "j") == 0;
}

bool number_parse(const char *text, jm_number *number) {
    if (parse_integer(text, number))
        return true;
    double first, second;
    const char *rest = parse_real(text, &first);
    if (!rest)
        return false;
    if (!*rest) {
        *number = (jm_number){.kind = JM_REAL, .as.real = first};
        return true;
    }
    if (is_imaginary_unit(rest)) {
        *number = (jm_number){.kind = JM_COMPLEX, .imag = first};
        return true;
    }
    if (*rest != '+' && *rest != '-')
        return false;
    rest = parse_real(rest + (strncmp(rest, "+-", 2) == 0), &second); /* older NumPy writes 1+-2j */
    if (!rest || !is_imaginary_unit(rest))
        return false;
    *number = (jm_number){.kind = JM_COMPLEX, .as.real = first, .imag = second};
    return true;
}

bool number_parse_saved(const char *text, jm_number *number) {
    if (number_parse(text, number))
        return true;
    char copy[NUMBER_TEXT];
    size_t letter = strcspn(text, "dDxX");
    if (tolower((unsigned char)text[letter]) != 'd' || strlen(text) >= sizeof copy)
        return strcmp(text, "NA") == 0 && number_parse("nan", number);
    memcpy(copy, text, strlen(text) + 1);
    copy[letter] = 'e';
    return number_parse(copy, number);
}

enum { REAL_TEXT = 36 };

static const char *real_text(double value, bool is_f64, char text[REAL_TEXT]) {
    if (isnan(value))
        return "nan";
    for (int digits = is_f64 ? DBL_DIG : FLT_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, REAL_TEXT, "%.*g", digits, value);
        double read = strtod(text, NULL);
        if ((is_f64 ? read : (float)read) == value)
            break;
    }
    return text;
}

const char *element_text(jm_type type, const void *element, char text[NUMBER_TEXT]) {
    jm_number value = element_read(type, element);
    bool is_f64 = type_part(type) == JM_F64;
    char real[REAL_TEXT], imag[REAL_TEXT];
    if (value.kind == JM_INTEGER)
        snprintf(text, NUMBER_TEXT, "%" PRId64, value.as.integer);
    else if (value.kind == JM_UNSIGNED)
        snprintf(text, NUMBER_TEXT, "%" PRIu64, value.as.unsigned_integer);
    else if (value.kind == JM_REAL)
        snprintf(text, NUMBER_TEXT, "%s", real_text(value.as.real, is_f64, real));
    else
        snprintf(text, NUMBER_TEXT, "%s%c%sj", real_text(value.as.real, is_f64, real),
                 signbit(value.imag) && !isnan(value.imag) ? '-' : '+',
                 real_text(fabs(value.imag), is_f64, imag));
    return text;
}

const char *cell_text(jm_type type, const void *element, bool is_first, char text[NUMBER_TEXT]) {
    element_text(type, element, text);
    return is_first && type_is_real(type) && strcmp(text, "0") == 0 ? "0.0" : text;
}
