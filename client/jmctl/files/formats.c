#include "client/jmctl/files/formats.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/jmctl/files/npy.h"
#include "client/jmctl/files/readers.h"
#include "client/jmctl/files/safetensors.h"

#define GZIP_MAGIC "\x1f\x8b"
#define ZIP_MAGIC "PK\3\4"
#define EMPTY_ZIP_MAGIC "PK\5\6"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum format { TEXT, NPY, SAFETENSORS, GZIP, ZIP };

static bool starts_with(const char *prefix, const char *bytes) {
    return strncmp(bytes, prefix, strlen(prefix)) == 0;
}

static jm_status find_format(struct matrix_file *file, enum format *format, struct failure *failure) {
    char start[SAFETENSORS_START + 1] = "";
    size_t count = fread(start, 1, SAFETENSORS_START, file->stream);
    if (ferror(file->stream))
        return matrix_file_error(file, failure);
    if (!count)
        return INVALID("the file is empty");
    while (count) /* a pipe cannot be rewound, but glibc takes back any number of bytes */
        if (ungetc((unsigned char)start[--count], file->stream) == EOF)
            return FAIL_NO_MEMORY(failure);
    if (fnmatch("@(BZh[1-9]1AY&S|\3757zXZ|\\(\265/\375)*", start, FNM_EXTMATCH) == 0)
        return INVALID("it is compressed with bzip2, xz or zstd; unpack it first, or use gzip");
    bool is_zip = starts_with(ZIP_MAGIC, start) || starts_with(EMPTY_ZIP_MAGIC, start);
    *format = safetensors_starts(start)        ? SAFETENSORS
              : starts_with(NPY_MAGIC, start)  ? NPY
              : starts_with(GZIP_MAGIC, start) ? GZIP
              : is_zip                         ? ZIP
                                               : TEXT;
    return JM_OK;
}

static jm_status read_any_text(struct matrix_file *file, char *text, const struct text_options *options,
                               struct failure *failure) {
    text += starts_with(BYTE_ORDER_MARK, text) ? strlen(BYTE_ORDER_MARK) : 0;
    /* As a table, a list of entries would pass for a matrix, so a misplaced banner is not just a comment. */
    const char *banner = strcasestr(text, &MARKET_BANNER[1]);
    if (banner && banner > text + strspn(text, "% \t\r\n"))
        return INVALID("its Matrix Market banner is not at the start of the file");
    if (banner)
        return market_read(file, text + strspn(text, " \t\r\n"), failure);
    return is_octave_text(text) ? octave_read(file, text, failure) : text_read(file, text, options, failure);
}

static jm_status read_text(struct matrix_file *file, const struct text_options *options,
                           struct failure *failure) {
    char *text = NULL;
    size_t capacity = 0;
    jm_status status;
    /* Stopping at a zero byte refuses most binary files at once, however large. */
    ssize_t length = getdelim(&text, &capacity, '\0', file->stream);
    if (length <= 0 || ferror(file->stream))
        status = matrix_file_error(file, failure);
    else if (!text[length - 1])
        status = INVALID("it is not .npy, .npz, safetensors or UTF-8 text, as it has a zero byte at "
                         "offset %zd; save a workbook or UTF-16 text as CSV UTF-8",
                         length - 1);
    else
        status = read_any_text(file, text, options, failure);
    free(text);
    return status;
}

static jm_status read_start(struct matrix_file *file, const char *member, const struct text_options *options,
                            struct failure *failure) {
    enum format format = TEXT;
    jm_status status = find_format(file, &format, failure);
    if (!status && format == GZIP) {
        status = gzip_unpack(file, failure);
        status = status ? status : find_format(file, &format, failure);
        if (!status && format == GZIP)
            return INVALID("it is compressed twice; unpack it first");
    }
    if (!status && format == ZIP) {
        status = npz_unpack(file, member, failure);
        status = status ? status : find_format(file, &format, failure);
        if (!status && format != NPY)
            return INVALID("the archive's member is not a .npy array");
        member = NULL;
    }
    if (status)
        return status;
    if (format == SAFETENSORS)
        return safetensors_read_header(file, member, failure);
    if (member)
        return INVALID("only .npz and safetensors files have arrays to pick by name");
    return format == NPY ? npy_read_header(file, failure) : read_text(file, options, failure);
}

/* Both a path and a name may have colons in them. Returns the name, or NULL. */
static const char *split_member(const char *source, char path[PATH_MAX]) {
    struct stat facts;
    if (stat(source, &facts) == 0)
        return NULL;
    for (const char *colon = strchr(source, ':'); colon; colon = strchr(colon + 1, ':')) {
        snprintf(path, PATH_MAX, "%.*s", (int)(colon - source), source);
        if (stat(path, &facts) == 0 && !S_ISDIR(facts.st_mode))
            return colon + 1;
    }
    return NULL;
}

jm_status matrix_file_open(struct matrix_file *file, const char *source, const struct text_options *options,
                           struct failure *failure) {
    char path[PATH_MAX];
    const char *member = split_member(source, path);
    *file = (struct matrix_file){.stream = fopen(member ? path : source, "rbe")};
    struct stat facts;
    if (!file->stream || fstat(fileno(file->stream), &facts) < 0)
        return INVALID("%m");
    file->size = S_ISREG(facts.st_mode) ? (uint64_t)facts.st_size : UNKNOWN_SIZE;
    return read_start(file, member, options, failure);
}
