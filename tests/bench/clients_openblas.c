/* OpenBLAS on one thread, as each rank of an MPI program would call it. */
#include <dlfcn.h>
#include <stdlib.h>

#include "tests/bench/clients.h"

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111 };

static void (*dgemm)(int, int, int, int, int, int, double, const void *, int, const void *, int, double,
                     void *, int);
static void (*zgemm)(int, int, int, int, int, int, const void *, const void *, int, const void *, int,
                     const void *, void *, int);

static void open_openblas(const struct product *product) {
    (void)product;
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    if (!library || !(dgemm = dlsym(library, "cblas_dgemm")) || !(zgemm = dlsym(library, "cblas_zgemm")))
        bench_fatal("cannot load OpenBLAS: %s", dlerror());
}

static void *data_of(const struct product *product, int place) {
    return jm_buffer_data(product->operands[place].tensor.buffer);
}

static void multiply(const struct product *product) {
    static const double one[2] = {1, 0}, zero[2] = {0, 0};
    const jm_tensor *left = &product->operands[PRODUCT_A].tensor;
    int m = (int)left->sizes[0], k = (int)left->sizes[1],
        n = (int)product->operands[PRODUCT_B].tensor.sizes[1];
    void *a = data_of(product, PRODUCT_A), *b = data_of(product, PRODUCT_B), *d = data_of(product, PRODUCT_D);
    if (left->type == JM_F64)
        dgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k, 1, a, k, b, n, 0, d, n);
    else
        zgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k, one, a, k, b, n, zero, d, n);
}

static const void *fetch_result(const struct product *product) {
    return data_of(product, PRODUCT_D);
}

const struct library library_openblas = {
    .name = "OpenBLAS", .open = open_openblas, .multiply = multiply, .fetch_result = fetch_result};
