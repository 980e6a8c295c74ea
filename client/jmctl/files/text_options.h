/* What the user has said about a table of text. Zeros leave a point to the file. */
#pragma once

#include "proto/types.h"

struct text_options {
    const char *operand; /* for the flags that messages suggest */
    bool has_heading, has_row_names;
    size_t heading, row_names; /* the lines above the values, and the columns before them */
    char separator;            /* a space stands for any run of spaces and tabs */
    char decimal_mark;
    enum { EMPTY_UNSETTLED, EMPTY_FILLED, EMPTY_SKIPPED } empty;
    jm_number filling;
};
