#include "client/jmctl/files/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = NPY_MAGIC;
enum { MAGIC_BYTES = sizeof magic - 1, MAX_HEADER_BYTES = 1 << 20 };

#define DTYPE(ID, name, bytes, detail, npy, safetensors) [JM_##ID] = (npy),
static const char *const dtypes[TYPE_END] = {"", ELEMENT_TYPES(DTYPE)};

/* The header is a Python dictionary. Each of these moves *at past what it takes. */

static bool take(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    bool found = strncmp(*at, token, strlen(token)) == 0;
    *at += found ? strlen(token) : 0;
    return found;
}

enum { WORD_TEXT = 32 };

static bool take_string(const char **at, char text[WORD_TEXT]) {
    const char *quote = take(at, "'") ? "'" : take(at, "\"") ? "\"" : NULL;
    if (!quote)
        return false;
    size_t length = 0;
    while (length < WORD_TEXT - 1 && isgraph((unsigned char)**at) && **at != *quote)
        text[length++] = *(*at)++;
    text[length] = '\0';
    return take(at, quote);
}

static jm_status damaged_header(struct failure *failure) {
    return INVALID("its .npy header is damaged");
}

static jm_status take_dtype(const char **at, struct matrix_file *file, struct failure *failure) {
    char text[WORD_TEXT];
    if (take(at, "["))
        return INVALID("it holds records, not numbers; save one field, as array['name']");
    if (!take_string(at, text) || !*text)
        return damaged_header(failure);
    const char *code = text + (strchr("<>|=", *text) != NULL);
    file->is_extended = strcmp(code, "f16") == 0 || strcmp(code, "c32") == 0; /* read as doubles */
    if (file->is_extended)
        code = dtypes[*code == 'f' ? JM_F64 : JM_C128];
    for (jm_type type = JM_F64; *code && type_is_valid(type); type++)
        if (strcmp(code, dtypes[type]) == 0) {
            file->type = type;
            file->swapped = *text == '>';
            return JM_OK;
        }
    return INVALID("its dtype '%s' is not one of NumPy's numeric types; save it as astype(float)%s", text,
                   *code == 'V' ? ", and narrow it again with --type" : "");
}

static jm_status take_shape(const char **at, struct matrix_file *file, struct failure *failure) {
    if (!take(at, "("))
        return damaged_header(failure);
    struct shape *shape = &file->shape;
    shape->rank = 0;
    for (bool may_go_on = true; !take(at, ")"); may_go_on = take(at, ",")) {
        if (!may_go_on || !isdigit((unsigned char)**at))
            return damaged_header(failure);
        if (shape->rank == JM_MAX_RANK)
            return INVALID("it has more than the %d dimensions that jm takes", JM_MAX_RANK);
        char *end;
        shape->sizes[shape->rank++] = strtoll(*at, &end, 10);
        *at = end + (*end == 'L'); /* Python 2's long */
    }
    return shape_count(shape, &file->count) ? JM_OK : INVALID("its shape is too large");
}

static jm_status take_order(const char **at, struct matrix_file *file, struct failure *failure) {
    file->column_major = take(at, "True");
    return file->column_major || take(at, "False") ? JM_OK : damaged_header(failure);
}

static jm_status parse_dictionary(const char *at, struct matrix_file *file, struct failure *failure) {
    static const struct {
        const char *key;
        jm_status (*take_value)(const char **at, struct matrix_file *file, struct failure *failure);
    } fields[] = {{"descr", take_dtype}, {"fortran_order", take_order}, {"shape", take_shape}};
    enum { FIELDS = sizeof fields / sizeof *fields };
    unsigned seen = 0;
    if (!take(&at, "{"))
        return damaged_header(failure);
    for (bool may_go_on = true; !take(&at, "}"); may_go_on = take(&at, ",")) {
        char key[WORD_TEXT];
        if (!may_go_on || !take_string(&at, key) || !take(&at, ":"))
            return damaged_header(failure);
        int i = 0;
        while (i < FIELDS && strcmp(key, fields[i].key) != 0)
            i++;
        jm_status status = i < FIELDS ? fields[i].take_value(&at, file, failure) : damaged_header(failure);
        if (status)
            return status;
        seen |= 1U << i;
    }
    return seen == (1U << FIELDS) - 1 ? JM_OK : damaged_header(failure);
}

jm_status npy_read_header(struct matrix_file *file, struct failure *failure) {
    unsigned char start[MAGIC_BYTES + 2];
    jm_status status = matrix_file_read_header(file, start, sizeof start, failure);
    if (status)
        return status;
    int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor)
        return INVALID("its .npy version is %d.%d; jmctl reads 1.0, 2.0 and 3.0", major, minor);
    uint32_t length = 0;
    size_t length_bytes = major == 1 ? 2 : 4;
    status = matrix_file_read_header(file, &length, length_bytes, failure);
    if (status)
        return status;
    if (length > MAX_HEADER_BYTES)
        return damaged_header(failure);
    char *dictionary = calloc(length + 1, 1);
    if (!dictionary)
        return FAIL_NO_MEMORY(failure);
    status = matrix_file_read_header(file, dictionary, length, failure);
    if (!status)
        status = parse_dictionary(dictionary, file, failure);
    free(dictionary);
    if (status)
        return status;
    uint64_t offset = sizeof start + length_bytes + length;
    if (file->size != UNKNOWN_SIZE && file->size > offset + file->count * matrix_file_stored_size(file))
        matrix_file_note(file, "ignored what follows its first array");
    return matrix_file_check_size(file, offset, failure);
}

jm_type npy_stored_type(jm_type type) {
    return *dtypes[type] ? type : type_is_complex(type) ? JM_C64 : JM_F32;
}

void npy_write_header(FILE *stream, jm_type type, const struct shape *shape) {
    type = npy_stored_type(type);
    char text[256];
    int length = snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                          type_size(type) == 1 ? '|' : '<', dtypes[type]);
    for (uint32_t i = 0; i < shape->rank; i++)
        length += snprintf(text + length, sizeof text - length, "%s%" PRId64, i ? ", " : "", shape->sizes[i]);
    length += snprintf(text + length, sizeof text - length, "%s), }", shape->rank == 1 ? "," : "");
    /* Spaces and a newline bring the values to a multiple of 64 bytes. */
    enum { BEFORE_TEXT = MAGIC_BYTES + 4 };
    int padded = (BEFORE_TEXT + length + 64) / 64 * 64 - BEFORE_TEXT;
    fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 0xff, padded >> 8, padded - 1, text);
}
