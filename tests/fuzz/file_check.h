/* Any bytes are a matrix whose values are all there, or are refused with a reason. */
#pragma once

#include "client/jmctl/files/text_options.h"
#include "tests/fuzz/fuzz.h"

/* The file is `head` and then `body`. `suffix` follows its path: "" or ":NAME". */
void check_file(struct input head, struct input body, const char *suffix, struct text_options options);
