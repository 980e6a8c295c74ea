/* The list of copies that one launch of the move kernel makes. Shared by C and nvcc. */
#pragma once

#include "proto/jm_types.h"

enum { MOVE_THREADS = 256, MOST_MOVES = 96 /* within the 4 KiB of a kernel's parameters */ };

/* Rows of words, fewer than 2^31 in all. The word's size divides both addresses and both strides. */
struct move {
    char *to;
    const char *from;
    int64_t to_stride, from_stride; /* bytes */
    uint32_t rows;
    uint32_t row_words : 29, word_shift : 3; /* a word has 1, 4 or 16 bytes */
};

struct moves {
    uint32_t blocks_each;
    struct move of[MOST_MOVES];
};
