#include "tests/fuzz/file_check.h"

#include <sys/mman.h>
#include <unistd.h>

#include "client/jmctl/files/formats.h"

/* Of a sparse or packed matrix, which may be far larger than its file, only the start is read. */
enum { MOST_VALUES = 1 << 14 };

static void check_values(struct matrix_file *file, size_t size) {
    uint64_t count;
    REQUIRE(type_is_valid(file->type) && file->shape.rank <= JM_MAX_RANK);
    REQUIRE(shape_count(&file->shape, &count) && count == file->count);
    REQUIRE(count <= size + 1 || file->entries || file->is_unpacked); /* a lone comma is two cells */
    count = count < MOST_VALUES ? count : MOST_VALUES;
    void *values = malloc(count * type_size(file->type) + 1);
    REQUIRE(values);
    struct failure failure = {0};
    if (matrix_file_read(file, file->type, values, count / 2, &failure) ||
        matrix_file_read(file, file->type, values, count - count / 2, &failure))
        REQUIRE(file->is_unpacked && failure.code && *failure.text);
    free(values);
}

void check_file(struct input head, struct input body, const char *suffix, struct text_options options) {
    int descriptor = memfd_create("input", 0);
    REQUIRE(write(descriptor, head.data, head.size) == (ssize_t)head.size);
    REQUIRE(write(descriptor, body.data, body.size) == (ssize_t)body.size);
    char source[64];
    snprintf(source, sizeof source, "/proc/self/fd/%d%s", descriptor, suffix);
    struct matrix_file file;
    struct failure failure = {0};
    options.operand = "x";
    if (matrix_file_open(&file, source, &options, &failure))
        REQUIRE(failure.code && *failure.text);
    else
        check_values(&file, head.size + body.size);
    matrix_file_close(&file);
    close(descriptor);
}
