/* The readers of archives and of text, among which formats.c picks. */
#pragma once

#include "client/jmctl/files/matrix_file.h"
#include "client/jmctl/files/text_options.h"

#define MARKET_BANNER "%%MatrixMarket"

/* archive.c: gzip and NumPy's .npz. Each puts the unpacked stream in the place of file->stream.
 * `member` may be NULL if there is only one. */
jm_status gzip_unpack(struct matrix_file *file, struct failure *failure);
jm_status npz_unpack(struct matrix_file *file, const char *member, struct failure *failure);

/* market.c: reads text that starts with the banner into file->entries, and changes it. */
jm_status market_read(struct matrix_file *file, char *text, struct failure *failure);

/* octave.c: reads such text into file->cells, and changes it. */
bool is_octave_text(const char *text);
jm_status octave_read(struct matrix_file *file, char *text, struct failure *failure);

/* text.c: reads a table into file->cells. */
jm_status text_read(struct matrix_file *file, const char *text, const struct text_options *options,
                    struct failure *failure);
