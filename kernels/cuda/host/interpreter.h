/* Runs a slice without its program's compiled code, to the same bits: see abi/interpreter.h. A product goes
 * to its built-in kernel, which leaves the sums in the workspace for the interpreter. */
#pragma once

#include "kernels/cuda/abi/interpreter.h"
#include "kernels/cuda/host/family.h"
#include "kernels/cuda/host/writer.h"

struct interpretation {
    CUfunction interpreter, product; /* the caller's to set; the latter is the first entry, as built in */
    uint64_t workspace;              /* bytes, with the choice's own */
    double seconds;                  /* of a slice, with its product */
    bool calls_library;              /* a function of math.h, whose bits may differ between toolkits */
    int constant_count;              /* they follow the generated scalars */
    uint64_t constants[JOB_SCALARS];
    struct interpreted_program program;
};

extern const struct entry interpreter_entry;

/* The writer has the slice's problem and its generated scalars. It is no product with features. Returns false
 * if the program is too large. */
bool interpretation_make(const struct writer *writer, const struct gpu *gpu, const struct choice *choice,
                         struct interpretation *interpretation);

/* In place of family->launch(). */
CUresult launch_interpreted(const struct launch *launch, const struct family *family,
                            const struct interpretation *interpretation);
