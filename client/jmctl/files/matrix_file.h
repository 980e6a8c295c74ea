/* A file of values. A format's reader fills this in from the header; formats.h picks the reader.
 * Bad contents give JM_ERROR_INVALID, with a sentence that leaves the file's name to the caller. */
#pragma once

#include <stdio.h>

#include "proto/failure.h"
#include "proto/types.h"

struct shape {
    uint32_t rank;
    int64_t sizes[JM_MAX_RANK];
};

struct entry {
    uint64_t index; /* in the file's order */
    jm_number value;
};

#define UNKNOWN_SIZE UINT64_MAX

struct matrix_file {
    jm_type type; /* the one that holds its values best */
    struct shape shape;
    uint64_t count;    /* of values */
    bool column_major; /* the first index varies fastest */
    size_t tensors;    /* in a safetensors file, once its header is read */
    char note[512];    /* what was skipped, or "" */

    FILE *stream;
    uint64_t size;         /* of the whole stream */
    bool is_unpacked;      /* the stream comes out of an archive */
    struct failure damage; /* why the archive gave no more */
    uint64_t values_read;

    /* The values are in one of these, or else they come next in the stream. */
    jm_number *cells;
    struct entry *entries; /* sorted, and ending with the index `count`; any other value is zero */
    size_t entries_read;
    bool swapped, is_extended; /* the stream's are big-endian; long doubles */
};

/* The next `count` values, in the file's order, converted as stores convert. */
jm_status matrix_file_read(struct matrix_file *file, jm_type type, void *values, uint64_t count,
                           struct failure *failure);

/* Also takes a zeroed or closed one. */
void matrix_file_close(struct matrix_file *file);

/* False if a dense array of this shape, and of any type or packing, would be too large to address. */
bool shape_count(const struct shape *shape, uint64_t *count);

/* For the formats' readers */

__attribute__((format(printf, 2, 3))) void matrix_file_note(struct matrix_file *file, const char *format,
                                                            ...);

/* Of one value in the stream. */
size_t matrix_file_stored_size(const struct matrix_file *file);

/* After a read that failed. */
jm_status matrix_file_error(const struct matrix_file *file, struct failure *failure);

jm_status matrix_file_read_header(struct matrix_file *file, void *bytes, size_t count,
                                  struct failure *failure);

/* Refuses a stream too short for values that begin at `offset`, before room is made for them. */
jm_status matrix_file_check_size(const struct matrix_file *file, uint64_t offset, struct failure *failure);

/* Passes over `count` bytes, or as many as there are. */
jm_status matrix_file_skip(struct matrix_file *file, uint64_t count, struct failure *failure);
