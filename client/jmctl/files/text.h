/* Tables of text, under one rule: no cell is dropped, split or taken for a value on a guess. What can be read
 * in two ways is refused, with the flag that chooses each. */
#ifndef JM_JMCTL_FILES_TEXT_H
#define JM_JMCTL_FILES_TEXT_H

#include "client/jmctl/files/matrix_file.h"
#include "client/jmctl/files/text_options.h"

/* Reads the text into file->cells. */
jm_status text_read(struct matrix_file *file, const char *text, const struct text_options *options,
                    struct failure *failure);

#endif
