/* NumPy's .npy format, versions 1.0 to 3.0. */
#pragma once

#include "client/jmctl/files/matrix_file.h"

#define NPY_MAGIC "\x93NUMPY"

/* The stream must start with NPY_MAGIC. */
jm_status npy_read_header(struct matrix_file *file, struct failure *failure);

/* The type itself, or the next wider one if NumPy lacks it. */
jm_type npy_stored_type(jm_type type);

/* Row-major values of npy_stored_type(type) must follow. */
void npy_write_header(FILE *stream, jm_type type, const struct shape *shape);
