/* Lists the memory that will be needed next, for micro-kernels to fetch into L2 while they multiply. */
#pragma once

#include "kernels/cpu/matrix.h"

/* Rows of bytes, of which the first `offset` are already listed. */
struct stream {
    const char *row;
    ptrdiff_t pitch;
    int64_t bytes, offset;
    int64_t runs; /* still to be listed */
};

static inline struct stream stream_of_rows(const char *first, ptrdiff_t pitch, int64_t rows, int64_t bytes) {
    if (pitch >= 0 && pitch <= bytes + CACHE_LINE) {
        bytes += (rows - 1) * pitch;
        rows = 1;
    }
    int64_t skew = (int64_t)((uintptr_t)first % CACHE_LINE);
    bytes += skew;
    return (struct stream){first - skew, pitch, bytes, 0, rows * ((bytes + PREFETCH_RUN - 1) / PREFETCH_RUN)};
}

/* Empty if the matrix is dense in neither direction. */
static inline struct stream stream_of_region(const struct layout *layout, const char *matrix,
                                             struct region region) {
    const char *first = matrix + place_of(layout, region.row, region.column);
    if (layout->column_stride == (ptrdiff_t)layout->size << layout->row_shift && !layout->column_shift)
        return stream_of_rows(first, layout->row_stride, region.rows >> layout->row_shift,
                              region.columns * layout->column_stride);
    if (layout->row_stride == (ptrdiff_t)layout->size << layout->column_shift && !layout->row_shift)
        return stream_of_rows(first, layout->column_stride, region.columns >> layout->column_shift,
                              region.rows * layout->row_stride);
    return (struct stream){0};
}

/* Appends up to `runs` of the stream to a list that ends at `end` and has room up to `limit`. */
static inline const char **stream_take(struct stream *stream, int64_t runs, const char **end,
                                       const char **limit) {
    struct stream rest = *stream;
    for (runs = MIN(MIN(runs, rest.runs), limit - end); runs > 0; runs--, rest.runs--) {
        if (rest.offset >= rest.bytes) {
            rest.row += rest.pitch;
            rest.offset = 0;
        }
        *end++ = rest.row + rest.offset;
        rest.offset += PREFETCH_RUN;
    }
    *stream = rest;
    return end;
}
