/* gzip and NumPy's .npz. Each puts the unpacked stream in the place of file->stream. */
#ifndef JM_JMCTL_FILES_ARCHIVE_H
#define JM_JMCTL_FILES_ARCHIVE_H

#include "client/jmctl/files/matrix_file.h"

#define GZIP_MAGIC "\x1f\x8b"
#define ZIP_MAGIC "PK\3\4"
#define EMPTY_ZIP_MAGIC "PK\5\6"

jm_status gzip_unpack(struct matrix_file *file, struct failure *failure);

/* `member` may be NULL if there is only one. */
jm_status npz_unpack(struct matrix_file *file, const char *member, struct failure *failure);

#endif
