/* Whole files: .npy, and .npz and gzip around anything. */
#include "tests/fuzz/file_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    const char *suffix = take(&input, 1) % 2 ? ":w" : "";
    check_file((struct input){data, 0}, input, suffix, (struct text_options){0});
    return 0;
}
