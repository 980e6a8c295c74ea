/* Matrix Market files of every kind. */
#include "tests/fuzz/file_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const fields[] = {"real", "integer", "unsigned-integer", "complex", "pattern"};
    static const char *const symmetries[] = {"general", "symmetric", "skew-symmetric", "hermitian"};
    struct input input = {data, size};
    uint64_t kind = take(&input, 1);
    char banner[80];
    int length = snprintf(banner, sizeof banner, "%%%%MatrixMarket matrix %s %s %s",
                          kind % 2 ? "coordinate" : "array", fields[kind / 8 % 5], symmetries[kind / 2 % 4]);
    check_file((struct input){(uint8_t *)banner, length}, input, "", (struct text_options){0});
    return 0;
}
