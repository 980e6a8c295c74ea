#include "client/jmctl/files/octave.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/jmctl/files/lines.h"
#include "client/jmctl/files/number.h"

/* What follows the key, or "". */
static const char *field(const char *text, const char *key) {
    const char *found = strstr(text, key);
    return found ? found + strlen(key) : "";
}

bool is_octave_text(const char *text) {
    return *field(field(text, "# name: "), "\n# type: ");
}

static bool parse_value(char *word, jm_number *number) {
    char *comma = strchr(word, ','), *last = word + strlen(word) - 1;
    if (*word != '(' || !comma || *last != ')')
        return number_parse_saved(word, number);
    *comma = *last = '\0';
    jm_number real, imag;
    if (!number_parse_saved(word + 1, &real) || !number_parse_saved(comma + 1, &imag))
        return false;
    *number = (jm_number){.kind = JM_COMPLEX, .as.real = number_real(&real), .imag = number_real(&imag)};
    return true;
}

static jm_status read_header(struct matrix_file *file, struct lines *lines, struct failure *failure) {
    const char *header = field(lines->rest, "\n# type: ");
    char type[64] = "";
    sscanf(header, "%63[^\r\n]", type);
    if (*field(header, "\n# type: "))
        return BAD_INPUT(failure, "a second Octave variable starts in it; save one to a file");
    bool is_dense = strstr(type, "matrix") || strstr(type, "scalar") || strcmp(type, "bool") == 0;
    if (!is_dense || strstr(type, "sparse") || strstr(type, "diagonal") || strstr(type, "permutation"))
        return BAD_INPUT(failure, "its '%s' is not a full matrix of numbers; in Octave, save full(x)", type);
    file->type = strstr(type, "bool") ? JM_BOOL : JM_F64;
    file->shape = (struct shape){2, {1, 1}};
    int64_t *sizes = file->shape.sizes;
    if (*field(header, "\n# rows: ")) {
        sizes[0] = strtoll(field(header, "\n# rows: "), NULL, 10);
        sizes[1] = strtoll(field(header, "\n# columns: "), NULL, 10);
    }
    /* In this form the sizes have a line of their own, and the values follow column by column. */
    file->column_major = *field(header, "\n# ndims: ");
    char *line = file->column_major ? take_line(lines) : NULL;
    for (int i = 0; line && i < 2; i++)
        sizes[i] = strtoll(line, &line, 10);
    if (line && take_word(&line))
        return BAD_INPUT(failure, "line %zu: a text matrix has only 2 dimensions", lines->number);
    bool valid = sizes[0] >= 0 && sizes[1] >= 0 && shape_count(&file->shape, &file->count);
    return valid ? JM_OK : BAD_INPUT(failure, "its Octave header is damaged");
}

jm_status octave_read(struct matrix_file *file, char *text, struct failure *failure) {
    struct lines lines = {text, 0};
    jm_status status = read_header(file, &lines, failure);
    if (status)
        return status;
    uint64_t count = 0;
    file->cells = calloc(strlen(lines.rest) / 2 + 1, sizeof *file->cells);
    if (!file->cells)
        return FAIL_NO_MEMORY(failure);
    for (char *line; (line = take_line(&lines));)
        for (char *word; (word = take_word(&line)); count++) {
            if (!parse_value(word, &file->cells[count]))
                return BAD_INPUT(failure, "line %zu: '%.40s' is not a number", lines.number, word);
            if (file->cells[count].kind == JM_COMPLEX)
                file->type = JM_C128;
        }
    if (count == file->count)
        return JM_OK;
    return BAD_INPUT(failure, "%sit holds %" PRIu64 " values, but its header says %" PRId64 "x%" PRId64,
                     count < file->count ? "the file is truncated: " : "", count, file->shape.sizes[0],
                     file->shape.sizes[1]);
}
