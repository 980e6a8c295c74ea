#include "client/jmctl/files/matrix_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/elements.h"

enum { CHUNK_BYTES = 64 << 10 };

size_t matrix_file_stored_size(const struct matrix_file *file) {
    return (size_t)type_size(file->type) * (file->is_extended ? sizeof(long double) / sizeof(double) : 1);
}

jm_status matrix_file_error(const struct matrix_file *file, struct failure *failure) {
    if (file->damage.code)
        return INVALID("%s", file->damage.text);
    return errno == ENOMEM ? FAIL_NO_MEMORY(failure) : INVALID("%m");
}

jm_status matrix_file_read_header(struct matrix_file *file, void *bytes, size_t count,
                                  struct failure *failure) {
    if (fread(bytes, 1, count, file->stream) == count)
        return JM_OK;
    return ferror(file->stream) ? matrix_file_error(file, failure)
                                : INVALID("the file is truncated: it ends within its header");
}

static jm_status truncated(const struct matrix_file *file, uint64_t held, struct failure *failure) {
    return INVALID("the file is truncated: it holds %" PRIu64 " of its %" PRIu64 " values", held,
                   file->count);
}

jm_status matrix_file_check_size(const struct matrix_file *file, uint64_t offset, struct failure *failure) {
    uint64_t held = offset < file->size ? (file->size - offset) / matrix_file_stored_size(file) : 0;
    return held < file->count ? truncated(file, held, failure) : JM_OK;
}

jm_status matrix_file_skip(struct matrix_file *file, uint64_t count, struct failure *failure) {
    if (count < file->size && file->size != UNKNOWN_SIZE && !file->is_unpacked)
        return fseeko(file->stream, (off_t)count, SEEK_CUR) ? matrix_file_error(file, failure) : JM_OK;
    char chunk[CHUNK_BYTES];
    while (count && !feof(file->stream) && !ferror(file->stream))
        count -= fread(chunk, 1, count < sizeof chunk ? count : sizeof chunk, file->stream);
    return ferror(file->stream) ? matrix_file_error(file, failure) : JM_OK;
}

static void reverse_bytes(unsigned char *bytes, size_t count) {
    for (size_t low = 0, high = count - 1; low < high; low++, high--) {
        unsigned char byte = bytes[low];
        bytes[low] = bytes[high];
        bytes[high] = byte;
    }
}

/* Turns stored values into a dense array of file->type, in place. */
static void decode(const struct matrix_file *file, unsigned char *bytes, size_t size) {
    size_t part = matrix_file_stored_size(file) / (type_is_complex(file->type) ? 2 : 1);
    for (size_t at = 0; file->swapped && at < size; at += part)
        reverse_bytes(bytes + at, part);
    for (size_t at = 0; file->type == JM_BOOL && at < size; at++)
        bytes[at] = bytes[at] != 0;
    for (size_t i = 0; file->is_extended && i < size / part; i++) {
        long double wide;
        memcpy(&wide, bytes + i * part, sizeof wide);
        double narrow = (double)wide;
        memcpy(bytes + i * sizeof narrow, &narrow, sizeof narrow);
    }
}

static jm_status read_stream(struct matrix_file *file, jm_type type, char *values, uint64_t count,
                             struct failure *failure) {
    unsigned char chunk[CHUNK_BYTES];
    size_t size = matrix_file_stored_size(file);
    for (uint64_t done = 0; done < count;) {
        size_t wanted = count - done < sizeof chunk / size ? count - done : sizeof chunk / size;
        size_t got = fread(chunk, size, wanted, file->stream);
        file->values_read += got;
        if (got < wanted)
            return ferror(file->stream) ? matrix_file_error(file, failure)
                                        : truncated(file, file->values_read, failure);
        decode(file, chunk, got * size);
        elements_convert(type, values + done * type_size(type), file->type, chunk, got);
        done += got;
    }
    /* An archive's checksum comes at its end. */
    bool must_finish = file->is_unpacked && file->values_read == file->count;
    return must_finish ? matrix_file_skip(file, UINT64_MAX, failure) : JM_OK;
}

static void read_entries(struct matrix_file *file, jm_type type, char *values, uint64_t count) {
    memset(values, 0, count * type_size(type));
    const struct entry *entry = file->entries + file->entries_read;
    for (; entry->index < file->values_read + count; entry++, file->entries_read++)
        element_write(type, values + (entry->index - file->values_read) * type_size(type), entry->value);
}

jm_status matrix_file_read(struct matrix_file *file, jm_type type, void *values, uint64_t count,
                           struct failure *failure) {
    if (!file->cells && !file->entries)
        return read_stream(file, type, values, count, failure);
    if (file->entries)
        read_entries(file, type, values, count);
    for (uint64_t i = 0; file->cells && i < count; i++)
        element_write(type, (char *)values + i * type_size(type), file->cells[file->values_read + i]);
    file->values_read += count;
    return JM_OK;
}

void matrix_file_close(struct matrix_file *file) {
    if (file->stream)
        fclose(file->stream);
    free(file->cells);
    free(file->entries);
    file->stream = NULL;
    file->cells = NULL;
    file->entries = NULL;
}

void matrix_file_note(struct matrix_file *file, const char *format, ...) {
    char note[sizeof file->note];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    size_t used = strlen(file->note);
    snprintf(file->note + used, sizeof file->note - used, "%s%s", used ? "; " : "", note);
}

bool shape_count(const struct shape *shape, uint64_t *count) {
    /* Leaves room for 32-byte values. An empty array's other sizes count too: its strides come from them. */
    int64_t room = INT64_C(1) << 56;
    *count = 1;
    for (uint32_t i = 0; i < shape->rank; i++) {
        room /= shape->sizes[i] ? shape->sizes[i] : 1;
        *count *= (uint64_t)shape->sizes[i];
    }
    return room > 0;
}
