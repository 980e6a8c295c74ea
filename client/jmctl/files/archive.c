/* gzip and NumPy's .npz. */
#include <stdlib.h>
#include <string.h>
#include <zip.h>
#include <zlib.h>

#include "client/jmctl/files/member.h"
#include "client/jmctl/files/readers.h"

/* An array's own bytes are weighed against the machine's memory before they are read. Anything else, such as
 * text, may expand by this ratio, or to this size if that is more. */
enum { MAX_RATIO = 100, FREE_MIB = 16 };

struct archive {
    struct matrix_file *file;
    uint64_t packed_bytes, unpacked_bytes;

    FILE *source;
    z_stream gzip;
    bool is_between_parts; /* gzip files may be joined end to end */
    unsigned char input[64 << 10];

    zip_t *zip;
    zip_file_t *member;
};

static ssize_t damaged(struct archive *archive, const char *cause) {
    if (!archive->file->damage.code)
        failure_set(&archive->file->damage, JM_ERROR_INVALID, "the archive is damaged: %s", cause);
    return -1;
}

static ssize_t read_gzip(struct archive *archive, char *bytes, size_t size) {
    z_stream *gzip = &archive->gzip;
    size_t room = size < sizeof archive->input ? size : sizeof archive->input;
    gzip->next_out = (Bytef *)bytes;
    for (gzip->avail_out = room; gzip->avail_out == room;) {
        if (!gzip->avail_in) {
            gzip->next_in = archive->input;
            gzip->avail_in = fread(archive->input, 1, sizeof archive->input, archive->source);
            archive->packed_bytes += gzip->avail_in;
        }
        if (ferror(archive->source))
            return -1;
        if (!gzip->avail_in && archive->is_between_parts)
            return 0;
        int result = inflate(gzip, Z_NO_FLUSH);
        archive->is_between_parts = result == Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(gzip);
        else if (result != Z_OK)
            return damaged(archive, result == Z_BUF_ERROR ? "it is truncated"
                                    : gzip->msg           ? gzip->msg
                                                          : zError(result));
    }
    return (ssize_t)(room - gzip->avail_out);
}

static ssize_t read_member(struct archive *archive, char *bytes, size_t size) {
    ssize_t got = zip_fread(archive->member, bytes, size);
    return got < 0 ? damaged(archive, zip_file_strerror(archive->member)) : got;
}

/* The zeros that pad savetxt's 0.000000000000000000e+00 make no cells, and gzip's own limit bounds them. */
static size_t count_padding(const char *bytes, size_t size) {
    size_t count = 0;
    for (size_t i = 1; i < size; i++)
        count += bytes[i] == '0' && (bytes[i - 1] == '0' || bytes[i - 1] == '.' || bytes[i - 1] == '+');
    return count;
}

static ssize_t read_archive(void *cookie, char *bytes, size_t size) {
    struct archive *archive = cookie;
    struct matrix_file *file = archive->file;
    uint64_t allowed = archive->packed_bytes * MAX_RATIO;
    allowed = allowed > FREE_MIB << 20 ? allowed : FREE_MIB << 20;
    if (archive->unpacked_bytes > allowed + file->count * matrix_file_stored_size(file))
        failure_set(&file->damage, JM_ERROR_INVALID,
                    "it expands to over %d MiB and over %d times its size; if that is right, unpack it first",
                    FREE_MIB, MAX_RATIO);
    if (file->damage.code)
        return -1;
    ssize_t got = archive->zip ? read_member(archive, bytes, size) : read_gzip(archive, bytes, size);
    if (got > 0)
        archive->unpacked_bytes += got - (archive->zip || file->count ? 0 : count_padding(bytes, got));
    return got;
}

static int close_archive(void *cookie) {
    struct archive *archive = cookie;
    if (archive->member)
        zip_fclose(archive->member);
    zip_discard(archive->zip);
    inflateEnd(&archive->gzip);
    if (archive->source)
        fclose(archive->source);
    free(archive);
    return 0;
}

/* The archive takes the file's stream, and belongs to the one that replaces it. NULL if out of memory. */
static struct archive *open_archive(struct matrix_file *file) {
    struct archive *archive = calloc(1, sizeof *archive);
    cookie_io_functions_t functions = {.read = read_archive, .close = close_archive};
    FILE *stream = archive ? fopencookie(archive, "r", functions) : NULL;
    if (!stream) {
        free(archive);
        return NULL;
    }
    archive->file = file;
    archive->source = file->stream;
    file->stream = stream;
    file->size = UNKNOWN_SIZE;
    file->is_unpacked = true;
    return archive;
}

jm_status gzip_unpack(struct matrix_file *file, struct failure *failure) {
    enum { GZIP_WRAPPER = 16 };
    struct archive *archive = open_archive(file);
    bool ready = archive && inflateInit2(&archive->gzip, MAX_WBITS + GZIP_WRAPPER) == Z_OK;
    return ready ? JM_OK : FAIL_NO_MEMORY(failure);
}

/* A zip file's directory is at its end, so a pipe is copied to a file first. */
static jm_status make_seekable(struct matrix_file *file, struct failure *failure) {
    FILE *copy = tmpfile(), *pipe = file->stream;
    if (!copy)
        return FAIL_ERRNO(failure, "making a temporary file");
    char chunk[BUFSIZ];
    while (!feof(pipe) && !ferror(pipe) && !ferror(copy))
        fwrite(chunk, 1, fread(chunk, 1, sizeof chunk, pipe), copy);
    jm_status status = ferror(pipe)                          ? matrix_file_error(file, failure)
                       : ferror(copy) || fflush(copy) == EOF ? FAIL_ERRNO(failure, "writing a temporary file")
                                                             : JM_OK;
    fclose(pipe);
    file->stream = copy;
    return status;
}

static jm_status open_zip(struct archive *archive, struct failure *failure) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_filep_create(archive->source, 0, -1, &error);
    if (source) {
        archive->source = NULL;
        archive->zip = zip_open_from_source(source, ZIP_RDONLY, &error);
    }
    if (!archive->zip) {
        zip_source_free(source);
        failure_set(failure, JM_ERROR_INVALID, "the archive is damaged or truncated: %s",
                    zip_error_strerror(&error));
    }
    zip_error_fini(&error);
    return archive->zip ? JM_OK : JM_ERROR_INVALID;
}

static jm_status find_member(zip_t *zip, const char *wanted, zip_int64_t *index, struct failure *failure) {
    if (!wanted && zip_name_locate(zip, "format.npy", 0) >= 0 && zip_name_locate(zip, "shape.npy", 0) >= 0)
        return INVALID("it is a SciPy sparse matrix; save it with scipy.io.mmwrite");
    struct member_choice choice = {.wanted = wanted};
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); i++) {
        const char *name = zip_get_name(zip, i, 0), *ending = name ? strrchr(name, '.') : NULL;
        if (ending && strcmp(ending, ".npy") == 0 && member_offer(&choice, name, ending - name))
            *index = i;
    }
    if (!choice.count)
        return INVALID("it is a zip file with no .npy array in it; save a workbook as CSV, and "
                       "PyTorch's weights as safetensors");
    return member_settle(&choice, failure);
}

jm_status npz_unpack(struct matrix_file *file, const char *member, struct failure *failure) {
    jm_status status = file->size == UNKNOWN_SIZE ? make_seekable(file, failure) : JM_OK;
    if (status)
        return status;
    struct archive *archive = open_archive(file);
    zip_int64_t index = 0;
    status = archive ? open_zip(archive, failure) : FAIL_NO_MEMORY(failure);
    if (!status)
        status = find_member(archive->zip, member, &index, failure);
    if (status)
        return status;
    zip_stat_t facts;
    archive->member = zip_fopen_index(archive->zip, index, 0);
    if (!archive->member || zip_stat_index(archive->zip, index, 0, &facts) < 0)
        return INVALID("the array cannot be unpacked: %s", zip_strerror(archive->zip));
    file->size = facts.size;
    return JM_OK;
}
