/* The safetensors format: a header's length, the header in JSON, and each tensor's row-major values. */
#pragma once

#include "client/jmctl/files/matrix_file.h"

enum { SAFETENSORS_START = 9 };

/* Whether a file's first bytes are those of this format, which has no magic number. */
bool safetensors_starts(const char start[SAFETENSORS_START]);

/* `member` may be NULL if there is only one. */
jm_status safetensors_read_header(struct matrix_file *file, const char *member, struct failure *failure);

/* The type itself, a wider one if the format lacks it, or JM_TYPE_NONE if it has no wider one. */
jm_type safetensors_stored_type(jm_type type);

struct saved_tensor {
    const char *name;
    jm_type type;
    const struct shape *shape;
};

/* Each tensor's values of safetensors_stored_type(type) must follow.
 * False if a name is not UTF-8, or memory runs out. */
bool safetensors_write_header(FILE *stream, const struct saved_tensor *tensors, int count);
