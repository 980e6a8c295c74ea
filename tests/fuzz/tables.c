/* Tables and Octave's text, under any flags. */
#include "tests/fuzz/file_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    size_t heading = take(&input, 1) % 5, row_names = take(&input, 1) % 5;
    struct text_options options = {.has_heading = heading,
                                   .heading = heading ? heading - 1 : 0,
                                   .has_row_names = row_names,
                                   .row_names = row_names ? row_names - 1 : 0,
                                   .filling.kind = JM_REAL};
    options.separator = "\0,;\t |"[take(&input, 1) % 6];
    options.decimal_mark = "\0.,"[take(&input, 1) % 3];
    options.empty = take(&input, 1) % 3;
    check_file((struct input){data, 0}, input, "", options);
    return 0;
}
