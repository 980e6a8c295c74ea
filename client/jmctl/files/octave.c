/* What Octave's `save -text` writes for one full matrix. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/jmctl/files/lines.h"
#include "client/jmctl/files/number.h"
#include "client/jmctl/files/readers.h"

/* What follows the key, or `absent`. */
static const char *field(const char *text, const char *key, const char *absent) {
    const char *found = strstr(text, key);
    return found ? found + strlen(key) : absent;
}

bool is_octave_text(const char *text) {
    return field(field(text, "# name: ", ""), "\n# type: ", NULL);
}

static bool parse_value(char *word, jm_number *number) {
    char *comma = strchr(word, ','), *last = word + strlen(word) - 1;
    if (*word != '(' || !comma || *last != ')')
        return number_parse_saved(word, number);
    *comma = *last = '\0';
    jm_number real = {0}, imag = {0};
    bool valid = number_parse_saved(word + 1, &real) && number_parse_saved(comma + 1, &imag);
    *number = (jm_number){.kind = JM_COMPLEX, .as.real = number_real(&real), .imag = number_real(&imag)};
    return valid;
}

static jm_status read_header(struct matrix_file *file, struct lines *lines, struct failure *failure) {
    const char *header = field(lines->rest, "\n# type: ", "");
    char type[64] = "";
    sscanf(header, "%63[^\r\n]", type);
    if (strstr(header, "\n# type: "))
        return INVALID("a second Octave variable starts in it; save one to a file");
    bool is_dense = strstr(type, "matrix") || strstr(type, "scalar") || strcmp(type, "bool") == 0;
    if (!is_dense || strstr(type, "sparse") || strstr(type, "diagonal") || strstr(type, "permutation"))
        return INVALID("its '%s' is not a full matrix of numbers; in Octave, save full(x)", type);
    file->type = strstr(type, "bool") ? JM_BOOL : strstr(type, "complex") ? JM_C128 : JM_F64;
    int64_t rows = strtoll(field(header, "\n# rows: ", "1"), NULL, 10);
    int64_t columns = strtoll(field(header, "\n# columns: ", "1"), NULL, 10);
    /* In this layout the sizes have a line of their own, and the values follow column by column. */
    file->column_major = strstr(header, "\n# ndims: ");
    char *sizes = file->column_major ? take_line(lines) : NULL;
    rows = sizes ? strtoll(sizes, &sizes, 10) : rows;
    columns = sizes ? strtoll(sizes, &sizes, 10) : columns;
    file->shape = (struct shape){2, {rows, columns}};
    bool valid =
        rows >= 0 && columns >= 0 && shape_count(&file->shape, &file->count) && !(sizes && take_word(&sizes));
    return valid ? JM_OK : INVALID("its Octave header does not give the sizes of 2 dimensions");
}

jm_status octave_read(struct matrix_file *file, char *text, struct failure *failure) {
    struct lines lines = {text, 0};
    uint64_t count = 0;
    file->cells = calloc(strlen(text) / 2 + 1, sizeof *file->cells);
    jm_status status = file->cells ? read_header(file, &lines, failure) : FAIL_NO_MEMORY(failure);
    for (char *line; !status && (line = take_line(&lines));)
        for (char *word; (word = take_word(&line)); count++)
            if (!parse_value(word, &file->cells[count]) ||
                (file->cells[count].kind == JM_COMPLEX && file->type != JM_C128))
                return INVALID("line %zu: '%.40s' is not a number", lines.number, word);
    if (status || count == file->count)
        return status;
    return INVALID("%sit holds %" PRIu64 " values, but its header says %" PRIu64,
                   count < file->count ? "the file is truncated: " : "", count, file->count);
}
