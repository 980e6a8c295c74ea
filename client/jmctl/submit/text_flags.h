/* The flags that say how to read a table of text. */
#pragma once

#include "client/jmctl/files/text_options.h"
#include "proto/failure.h"

enum text_flag { FLAG_HEADING, FLAG_ROW_NAMES, FLAG_SEPARATOR, FLAG_DECIMAL, FLAG_EMPTY, TEXT_FLAGS };

struct text_flags {
    const char *values[TEXT_FLAGS]; /* valid ones, or NULL */
};

jm_status text_flag_set(struct text_flags *flags, enum text_flag flag, const char *value,
                        struct failure *failure);

/* An operand's own flags go before those for all. */
struct text_options text_options_of(const char *operand, const struct text_flags *own,
                                    const struct text_flags *common);
