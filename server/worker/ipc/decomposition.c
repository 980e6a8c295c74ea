#include "server/worker/ipc/decomposition.h"

#include <inttypes.h>

static jm_status check_sizes(const Jm__Decompose *request, struct failure *failure) {
    jm_type type = (jm_type)request->type;
    uint64_t rows = request->rows, columns = request->columns;
    if (type != JM_F32 && type != JM_F64 && type != JM_C64 && type != JM_C128)
        return INVALID("a decomposition's type is f32, f64, c64 or c128");
    if (rows > DECOMPOSITION_SIDE)
        return INVALID("a decomposition has from 0 to %d rows", DECOMPOSITION_SIDE);
    if (is_singular(request) ? rows < columns : rows != columns)
        return INVALID("the matrix is %" PRIu64 " x %" PRIu64 ", and must be square%s", rows, columns,
                       is_singular(request) ? " or tall: decompose its transpose" : "");
    if (request->vectors && (!columns || (request->vectors != columns && request->vectors != rows)))
        return INVALID("the number of vectors must be 0, or a side of a matrix that has elements");
    return JM_OK;
}

static bool overlap(const Jm__Decompose *request, enum array one, enum array other) {
    uint64_t x = array_offset(request, one), y = array_offset(request, other);
    return MAX(x, y) < MIN(x + array_bytes(request, one), y + array_bytes(request, other));
}

jm_status decomposition_check(const Jm__Decompose *request, const struct memory *buffer,
                              struct failure *failure) {
    static const char *const names[ARRAY_COUNT] = {"matrix", "vectors", "values", "right vectors"};
    if (check_sizes(request, failure))
        return JM_ERROR_INVALID;
    if (buffer->on_device || buffer->read_only)
        return INVALID("a decomposition takes a host buffer that can be written");
    for (enum array array = 0; array < ARRAY_COUNT; array++) {
        uint64_t offset = array_offset(request, array), bytes = array_bytes(request, array);
        if (bytes && (offset > buffer->size || bytes > buffer->size - offset))
            return INVALID("the %s would pass the buffer's end, with %" PRIu64 " bytes at offset %" PRIu64,
                           names[array], bytes, offset);
        for (enum array earlier = ARRAY_VECTORS; earlier < array; earlier++)
            if (overlap(request, earlier, array))
                return INVALID("the %s overlap the %s", names[array], names[earlier]);
    }
    return JM_OK;
}
