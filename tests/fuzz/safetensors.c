/* Safetensors files whose header ends at their first zero byte, so that its length survives mutation. */
#include "tests/fuzz/file_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    const char *suffix = take(&input, 1) % 2 ? ":w" : "";
    uint64_t length = strnlen((const char *)input.data, input.size);
    check_file((struct input){(uint8_t *)&length, sizeof length}, input, suffix, (struct text_options){0});
    return 0;
}
