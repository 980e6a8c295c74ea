#include "client/blas/interpose/call.h"

#define SCALAR_TYPE(scalar, type) _Generic((scalar)0, float : JM_F32, double : JM_F64, default : (type))
#define ROUTINE_INFO(unused, name, kind, type, scalar) {#name, kind, type, SCALAR_TYPE(scalar, type)},
const struct routine_info routines[ROUTINE_COUNT] = {EACH_ROUTINE(ROUTINE_INFO, )};

#define FAMILY_WIDTH(family, prefix, suffix, width) width,
const int family_widths[FAMILY_COUNT] = {EACH_FAMILY(FAMILY_WIDTH)};

enum { CBLAS_ROW_MAJOR = 101, CBLAS_COLUMN_MAJOR = 102 };
enum { AS_STORED, TRANSPOSE, ADJOINT };
enum { UPPER, LOWER };

/* An option's values, in the order of the enums above. CBLAS numbers them consecutively. */
struct option {
    const char *letters;
    int first_number;
};

static const struct option trans_option = {"NTC", 111}, uplo_option = {"UL", 121};

/* -1 for a value that the option does not have. */
static int decode(const struct option *option, bool cblas, by_address address) {
    int value = cblas ? *(const int *)address : *(const char *)address;
    for (int i = 0; option->letters[i]; i++)
        if (cblas ? value == option->first_number + i : (value & ~0x20) == option->letters[i])
            return i;
    return -1;
}

static int encode(const struct option *option, bool cblas, int index) {
    return cblas ? option->first_number + index : option->letters[index];
}

static double complex read_scalar(const void *address, jm_type type) {
    union scalar scalar = {.wide = 0};
    memcpy(&scalar, address, (size_t)type_size(type));
    return type_part(type) == JM_F32 ? scalar.narrow : scalar.wide;
}

/* `rows` and `columns` are the sizes after `trans`. */
static bool read_matrix(const struct call *call, const void *data, int64_t pitch, int trans, int64_t rows,
                        int64_t columns, struct matrix *matrix) {
    jm_type type = routines[call->routine].type;
    bool by_rows = (call->order == CBLAS_ROW_MAJOR) != (trans != AS_STORED);
    bool conjugate = trans == ADJOINT && type_is_complex(type);
    *matrix = (struct matrix){(char *)data, type, by_rows, conjugate, rows, columns, pitch};
    return trans >= 0 && rows >= 0 && columns >= 0 && pitch >= MAX(1, line_length(matrix));
}

static bool read_triangle(const struct call *call, int trans, struct product *product) {
    int uplo = decode(&uplo_option, call->origin.cblas, call->uplo);
    product->part = uplo == UPPER ? PART_UPPER : PART_LOWER;
    product->hermitian = routines[call->routine].kind == HERK;
    product->b = transposed(product->a);
    product->b.conjugate = product->hermitian && !product->a.conjugate;
    int refused = product->hermitian ? TRANSPOSE : ADJOINT;
    return uplo >= 0 && !(type_is_complex(product->a.type) && trans == refused);
}

/* BLAS reads neither a nor b if alpha is 0, and leaves c untouched if beta is then 1. */
static void drop_idle_work(struct product *product) {
    if (product->alpha != 0 && product->a.columns)
        return;
    product->alpha = 0;
    product->a.columns = product->b.rows = 0;
    if (product->beta == 1)
        *product = product_block(*product, (struct range){0}, (struct range){0});
}

bool call_to_product(const struct call *call, int width, struct product *product) {
    const struct routine_info *routine = &routines[call->routine];
    bool cblas = call->origin.cblas;
    if (cblas && call->order != CBLAS_ROW_MAJOR && call->order != CBLAS_COLUMN_MAJOR)
        return false;
    *product = (struct product){.part = PART_ALL};
    int trans_a = decode(&trans_option, cblas, call->trans_a);
    int64_t m = read_integer(call->m, width), n = read_integer(call->n, width),
            k = read_integer(call->k, width);
    if (!read_matrix(call, call->a, read_integer(call->lda, width), trans_a, m, k, &product->a) ||
        !read_matrix(call, call->c, read_integer(call->ldc, width), AS_STORED, m, n, &product->c))
        return false;
    if (routine->kind == GEMM ? !read_matrix(call, call->b, read_integer(call->ldb, width),
                                             decode(&trans_option, cblas, call->trans_b), k, n, &product->b)
                              : !read_triangle(call, trans_a, product))
        return false;
    product->alpha = read_scalar(call->alpha, routine->scalar_type);
    product->beta = read_scalar(call->beta, routine->scalar_type);
    drop_idle_work(product);
    if (product->c.by_rows)
        *product = product_transposed(*product);
    return true;
}

static enum routine routine_for(const struct product *product) {
    enum kind kind = product->part == PART_ALL ? GEMM : product->hermitian ? HERK : SYRK;
    enum routine routine = ROUTINE_sgemm;
    while (routines[routine].kind != kind || routines[routine].type != product->c.type)
        routine++;
    return routine;
}

static int trans_for(const struct matrix *matrix, bool cblas) {
    return encode(&trans_option, cblas,
                  matrix->conjugate ? ADJOINT
                  : matrix->by_rows ? TRANSPOSE
                                    : AS_STORED);
}

static union scalar scalar_for(jm_type type, double complex value) {
    if (type_part(type) == JM_F32)
        return (union scalar){.narrow = (float complex)value};
    return (union scalar){.wide = value};
}

struct call call_from_product(struct origin origin, struct product product, struct arguments *arguments) {
    if (product.c.by_rows)
        product = product_transposed(product);
    *arguments = (struct arguments){
        .uplo = encode(&uplo_option, origin.cblas, product.part == PART_UPPER ? UPPER : LOWER),
        .trans_a = trans_for(&product.a, origin.cblas),
        .trans_b = trans_for(&product.b, origin.cblas),
        .m = product.c.rows,
        .n = product.c.columns,
        .k = product.a.columns,
        .lda = product.a.pitch,
        .ldb = product.b.pitch,
        .ldc = product.c.pitch,
        .alpha = scalar_for(product.c.type, product.alpha),
        .beta = scalar_for(product.c.type, product.beta),
    };
    return (struct call){origin,
                         routine_for(&product),
                         CBLAS_COLUMN_MAJOR,
                         &arguments->uplo,
                         &arguments->trans_a,
                         &arguments->trans_b,
                         &arguments->m,
                         &arguments->n,
                         &arguments->k,
                         &arguments->lda,
                         &arguments->ldb,
                         &arguments->ldc,
                         &arguments->alpha,
                         &arguments->beta,
                         product.a.data,
                         product.b.data,
                         product.c.data};
}
