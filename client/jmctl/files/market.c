/* The Matrix Market exchange format: arrays and coordinate lists, with their symmetries. */
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "client/jmctl/files/lines.h"
#include "client/jmctl/files/number.h"
#include "client/jmctl/files/readers.h"

enum field { REAL, INTEGER, UNSIGNED, COMPLEX, PATTERN };
enum symmetry { GENERAL, SYMMETRIC, SKEW, HERMITIAN };
enum { BELOW = 1, ABOVE = 2 };

struct market {
    bool is_coordinate;
    int field, symmetry;
    int64_t rows, columns, declared; /* the lines of entries that follow */
    struct lines lines;
    int64_t row, column; /* of the entry being read, from 0 */
    int sides;           /* of the diagonal that entries were given on */
    struct entry *entries;
    size_t count;
};

static int index_of(const char *word, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (strcasecmp(word, words[i]) == 0)
            return i;
    return -1;
}

static jm_status read_banner(struct market *market, struct failure *failure) {
    static const char *const formats[] = {"array", "coordinate", NULL};
    static const char *const fields[] = {"real", "integer", "unsigned-integer", "complex", "pattern", NULL};
    static const char *const symmetries[] = {"general", "symmetric", "skew-symmetric", "hermitian", NULL};
    char banner[128], object[20] = "", format[20] = "", field[20] = "", symmetry[20] = "";
    snprintf(banner, sizeof banner, "%.*s", (int)strcspn(market->lines.rest, "\r\n"), market->lines.rest);
    sscanf(banner, "%*s %19s %19s %19s %19s", object, format, field, symmetry);
    market->is_coordinate = index_of(format, formats) == 1;
    market->field = strcasecmp(field, "double") == 0 ? REAL : index_of(field, fields);
    market->symmetry = index_of(symmetry, symmetries);
    bool has_values = market->field != PATTERN || market->is_coordinate;
    if (strcasecmp(object, "matrix") != 0 || index_of(format, formats) < 0 || market->field < 0 ||
        market->symmetry < 0 || !has_values)
        return INVALID("line 1: '%s' is no kind of Matrix Market matrix", banner);
    return JM_OK;
}

static bool take_whole(char **line, int64_t least, int64_t most, int64_t *value) {
    const char *word = take_word(line);
    jm_number number;
    if (!word || !number_parse(word, &number) || number.kind != JM_INTEGER)
        return false;
    *value = number.as.integer;
    return *value >= least && *value <= most;
}

static jm_status read_sizes(struct market *market, struct matrix_file *file, struct failure *failure) {
    char *line = take_line(&market->lines);
    if (!line || !take_whole(&line, 0, INT64_MAX, &market->rows) ||
        !take_whole(&line, 0, INT64_MAX, &market->columns) ||
        (market->is_coordinate && !take_whole(&line, 0, INT64_MAX, &market->declared)) || take_word(&line))
        return INVALID("line %zu: expected the numbers of %s", market->lines.number,
                       market->is_coordinate ? "rows, columns and entries" : "rows and columns");
    file->shape = (struct shape){2, {market->rows, market->columns}};
    if (!shape_count(&file->shape, &file->count))
        return INVALID("its shape is too large");
    if (market->symmetry && market->rows != market->columns)
        return INVALID("line %zu: a matrix with a symmetry must be square", market->lines.number);
    int64_t count = (int64_t)file->count, diagonal = market->symmetry == SKEW ? -market->rows : market->rows;
    if (!market->is_coordinate)
        market->declared = market->symmetry ? (count + diagonal) / 2 : count;
    return JM_OK;
}

static bool take_part(char **line, jm_number *number) {
    const char *word = take_word(line);
    return word && number_parse_saved(word, number) && number->kind != JM_COMPLEX;
}

static bool take_value(char **line, enum field field, jm_number *value) {
    jm_number real = {.kind = JM_INTEGER, .as.integer = 1}, imag = {.kind = JM_INTEGER};
    if ((field != PATTERN && !take_part(line, &real)) || (field == COMPLEX && !take_part(line, &imag)))
        return false;
    *value = real;
    if (field == INTEGER)
        return real.kind == JM_INTEGER;
    if (field == UNSIGNED) {
        value->kind = JM_UNSIGNED;
        return real.kind == JM_UNSIGNED || (real.kind == JM_INTEGER && real.as.integer >= 0);
    }
    *value = (jm_number){.kind = field == COMPLEX ? JM_COMPLEX : JM_REAL,
                         .as.real = number_real(&real),
                         .imag = number_real(&imag)};
    return true;
}

/* Adds `term`, or subtracts it. False if an integer overflows. */
static bool accumulate(jm_number *sum, const jm_number *term, int sign) {
    if (sum->kind == JM_INTEGER)
        return !__builtin_add_overflow(sum->as.integer, (__int128_t)term->as.integer * sign,
                                       &sum->as.integer);
    if (sum->kind == JM_UNSIGNED)
        return !__builtin_add_overflow(sum->as.unsigned_integer, (__int128_t)term->as.unsigned_integer * sign,
                                       &sum->as.unsigned_integer);
    sum->as.real += sign * term->as.real;
    sum->imag += sign * term->imag;
    return true;
}

/* Returns what is wrong with the line, or NULL. */
static const char *take_entry(struct market *market, char *line) {
    static const char *const expected[] = {
        "expected one real value", "expected one 64-bit integer value", "expected one unsigned 64-bit value",
        "expected a real and an imaginary part", "a pattern has no values"};
    int64_t row = market->row + 1, column = market->column + 1;
    jm_number value;
    if (market->is_coordinate &&
        !(take_whole(&line, 1, market->rows, &row) && take_whole(&line, 1, market->columns, &column)))
        return "expected a row and a column within the matrix, counted from 1";
    if (!take_value(&line, market->field, &value) || take_word(&line))
        return expected[market->field];
    market->entries[market->count++] = (struct entry){(column - 1) * market->rows + row - 1, value};
    if (row == column && market->symmetry == SKEW && !number_is_zero(&value))
        return "a skew-symmetric matrix has zeros on its diagonal";
    if (row == column || !market->symmetry)
        return NULL;
    market->sides |= row > column ? BELOW : ABOVE;
    if (market->sides == (BELOW | ABOVE))
        return "a matrix with a symmetry lists one triangle, but this has entries in both";
    jm_number mirror = market->symmetry == SKEW ? (jm_number){.kind = value.kind} : value;
    if (market->symmetry == SKEW && !accumulate(&mirror, &value, -1))
        return "the value's negative does not fit its type";
    if (market->symmetry == HERMITIAN)
        mirror.imag = -value.imag;
    market->entries[market->count++] = (struct entry){(row - 1) * market->rows + column - 1, mirror};
    return NULL;
}

/* An array goes down each column, from the top or, with a symmetry, from the diagonal. */
static int64_t first_row(const struct market *market) {
    return market->symmetry ? market->column + (market->symmetry == SKEW) : 0;
}

static jm_status read_entries(struct market *market, struct failure *failure) {
    int64_t taken = 0;
    market->row = first_row(market);
    for (char *line; (line = take_line(&market->lines)); taken++) {
        const char *problem =
            taken < market->declared ? take_entry(market, line) : "there are more entries than declared";
        if (problem)
            return INVALID("line %zu: %s", market->lines.number, problem);
        if (++market->row == market->rows) {
            market->column++;
            market->row = first_row(market);
        }
    }
    if (taken == market->declared)
        return JM_OK;
    return INVALID("the file is truncated: it holds %" PRId64 " of its %" PRId64 " entries", taken,
                   market->declared);
}

static int compare_entries(const void *left, const void *right) {
    const struct entry *x = left, *y = right;
    return (x->index > y->index) - (x->index < y->index);
}

/* Entries for one place add up, as in SciPy and Octave. */
static jm_status merge_entries(struct market *market, uint64_t end, struct failure *failure) {
    struct entry *entries = market->entries;
    size_t kept = 0;
    qsort(entries, market->count, sizeof *entries, compare_entries);
    for (size_t i = 0; i < market->count; i++)
        if (!kept || entries[kept - 1].index != entries[i].index)
            entries[kept++] = entries[i];
        else if (!accumulate(&entries[kept - 1].value, &entries[i].value, 1))
            return INVALID("the sum of the entries for one place does not fit in 64 bits");
    entries[kept].index = end;
    return JM_OK;
}

jm_status market_read(struct matrix_file *file, char *text, struct failure *failure) {
    static const jm_type types[] = {JM_F64, JM_S64, JM_U64, JM_C128, JM_F64};
    struct market market = {.lines.rest = text};
    jm_status status = read_banner(&market, failure);
    if (!status)
        status = read_sizes(&market, file, failure);
    if (status)
        return status;
    file->type = types[market.field];
    file->column_major = true;
    size_t most = strlen(market.lines.rest) / 2 + 1; /* whatever the header claims */
    most = (uint64_t)market.declared < most ? (size_t)market.declared : most;
    market.entries = file->entries = calloc(most * (market.symmetry ? 2 : 1) + 1, sizeof *file->entries);
    status = market.entries ? read_entries(&market, failure) : FAIL_NO_MEMORY(failure);
    return status ? status : merge_entries(&market, file->count, failure);
}
