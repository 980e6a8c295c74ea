/* The libraries that jm's CPU worker is timed beside. They work on jm's own host buffers. */
#pragma once

#include "proto/types.h"
#include "tests/bench/product.h"
#include "tests/bench/script.h"

/* One library's way to compute a product. */
struct attempt {
    const char *name;
    const struct product *product;
    const void *library;
    struct contender contender;
};

struct blas {
    char name[48];
    void *gemm[TYPE_END];
    bool is_bound; /* its threads have a core each, and the first is left for the caller */
};

/* Returns false if there is no such library. */
bool blas_open_openblas(struct blas *blas, const char *path);
bool blas_open_mkl(struct blas *blas, const char *path);

/* Returns false if the library has no one call for the product. */
bool blas_attempt(struct attempt *attempt, const struct blas *blas, const struct product *product);

/* PyTorch, in a process of its own. The paths are empty where python3 lacks the package. */
struct torch {
    struct script script;
    char name[64], library_path[PATH_MAX], openblas_path[PATH_MAX];
};

/* `isa` limits oneDNN's instruction set, unless NULL. */
void torch_open(struct torch *torch, const char *isa);
void torch_close(struct torch *torch);

/* As blas_attempt. `method` is one of peer_torch.py's. */
bool torch_attempt(struct attempt *attempt, const struct torch *torch, const char *method,
                   const struct product *product);

/* Brings the last result to d, if the method could not write there. */
void torch_store(const struct torch *torch);
