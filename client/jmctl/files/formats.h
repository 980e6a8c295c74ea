/* Opens a file in whichever format its first bytes show. docs/cli.md says what each may hold. */
#pragma once

#include "client/jmctl/files/matrix_file.h"
#include "client/jmctl/files/text_options.h"

/* `source` is FILE or FILE:NAME. This reads all but a binary file's values. Close the file afterwards, even
 * if this fails, and do not move it meanwhile. */
jm_status matrix_file_open(struct matrix_file *file, const char *source, const struct text_options *options,
                           struct failure *failure);
