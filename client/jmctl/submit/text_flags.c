#include "client/jmctl/submit/text_flags.h"

#include <ctype.h>
#include <string.h>

#include "client/jmctl/files/number.h"

static bool parse_size(const char *value, size_t *size, bool *is_given) {
    jm_number number = {0};
    *is_given = number_parse(value, &number) && number.kind == JM_INTEGER && number.as.integer >= 0;
    *size = number.as.integer;
    return *is_given;
}

/* A character by its name or as itself; or 0. */
static char parse_mark(const char *value) {
    static const char *const names[] = {",comma", ".point", ";semicolon", "\ttab", " blanks"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(value, names[i] + 1) == 0)
            return *names[i];
    return strlen(value) == 1 && (ispunct((unsigned char)*value) || isblank((unsigned char)*value)) ? *value
                                                                                                    : 0;
}

static bool parse_flag(enum text_flag flag, const char *value, struct text_options *options) {
    switch (flag) {
    case FLAG_HEADING:
        return parse_size(value, &options->heading, &options->has_heading);
    case FLAG_ROW_NAMES:
        return parse_size(value, &options->row_names, &options->has_row_names);
    case FLAG_SEPARATOR:
        options->separator = parse_mark(value);
        return !strchr("\"#%.+-", options->separator);
    case FLAG_DECIMAL:
        options->decimal_mark = parse_mark(value);
        return options->decimal_mark == '.' || options->decimal_mark == ',';
    default:
        options->empty = strcmp(value, "skip") == 0 ? EMPTY_SKIPPED : EMPTY_FILLED;
        return options->empty == EMPTY_SKIPPED || number_parse(value, &options->filling);
    }
}

jm_status text_flag_set(struct text_flags *flags, enum text_flag flag, const char *value,
                        struct failure *failure) {
    static const char *const usage[TEXT_FLAGS] = {
        "--heading takes a number of lines", "--row-names takes a number of columns",
        "--separator takes comma, semicolon, tab, blanks or a character such as |",
        "--decimal takes point or comma", "--empty takes a number, such as nan or 0, or skip"};
    flags->values[flag] = value;
    if (parse_flag(flag, value, &(struct text_options){0}))
        return JM_OK;
    return INVALID("%s, not '%s'", usage[flag], value);
}

struct text_options text_options_of(const char *operand, const struct text_flags *own,
                                    const struct text_flags *common) {
    struct text_options options = {.operand = operand};
    for (int flag = 0; flag < TEXT_FLAGS; flag++)
        if (own->values[flag] || common->values[flag])
            parse_flag(flag, own->values[flag] ? own->values[flag] : common->values[flag], &options);
    return options;
}
