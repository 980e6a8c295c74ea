/* What Octave's `save -text` writes for one full matrix. */
#ifndef JM_JMCTL_FILES_OCTAVE_H
#define JM_JMCTL_FILES_OCTAVE_H

#include "client/jmctl/files/matrix_file.h"

bool is_octave_text(const char *text);

/* Reads such text into file->cells, and changes it. */
jm_status octave_read(struct matrix_file *file, char *text, struct failure *failure);

#endif
