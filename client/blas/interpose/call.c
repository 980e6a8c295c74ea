#include "client/blas/interpose/call.h"

#define SCALAR_TYPE(scalar, type) _Generic((scalar)0, float : JM_F32, double : JM_F64, default : (type))
#define ROUTINE_INFO(unused, name, kind, type, ALPHA, BETA) \
    {#name, kind, type, SCALAR_TYPE(ALPHA, type), SCALAR_TYPE(BETA, type)},
const struct routine_info routines[ROUTINE_COUNT] = {EACH_ROUTINE(ROUTINE_INFO, )};

#define FAMILY_WIDTH(family, prefix, suffix, width) width,
const int family_widths[FAMILY_COUNT] = {EACH_FAMILY(FAMILY_WIDTH)};

enum { CBLAS_ROW_MAJOR = 101, CBLAS_COLUMN_MAJOR = 102 };

/* An option's values. CBLAS numbers them consecutively. */
struct option {
    const char *letters;
    int first_number;
};

static const struct option trans_option = {"NTC", 111}, uplo_option = {"UL", 121}, diag_option = {"NU", 131},
                           side_option = {"LR", 141}, job_option = {"NVASO", 0}, range_option = {"AVI", 0};

/* False for a value that the option does not have. */
static bool decode(const struct option *option, bool cblas, by_address address, char *letter) {
    if (!address)
        return true;
    int value = cblas ? *(const int *)address : *(const char *)address;
    for (int i = 0; option->letters[i]; i++)
        if (cblas ? value == option->first_number + i : (value & ~0x20) == option->letters[i])
            *letter = option->letters[i];
    return *letter;
}

static int encode(const struct option *option, bool cblas, char letter) {
    return cblas ? option->first_number + (int)(strchrnul(option->letters, letter) - option->letters)
                 : letter;
}

bool call_is_on_left(const struct call *call) {
    char side = 0;
    decode(&side_option, call->origin.cblas, call->side, &side);
    return side == 'L';
}

static int64_t read_size(by_address address, int width) {
    return address ? read_integer(address, width) : 0;
}

bool call_to_request(const struct call *call, int width, struct request *request) {
    const struct routine_info *routine = &routines[call->routine];
    bool cblas = call->origin.cblas;
    *request = (struct request){
        .kind = routine->kind,
        .type = routine->type,
        .width = width,
        .by_rows = call->order == CBLAS_ROW_MAJOR,
        .m = read_size(call->m ? call->m : call->n, width),
        .n = read_size(call->n, width),
        .k = read_size(call->k, width),
        .lda = read_size(call->lda, width),
        .ldb = read_size(call->ldb, width),
        .ldc = read_size(call->ldc, width),
        .lwork = read_size(call->lwork, width),
        .alpha = call->alpha ? read_number(call->alpha, routine->alpha_type) : 0,
        .beta = call->beta ? read_number(call->beta, routine->beta_type) : 0,
        .a = (char *)call->a,
        .b = (char *)call->b,
        .c = (char *)call->c,
        .pivots = (char *)call->pivots,
        .tau = (char *)call->tau,
        .work = (char *)call->work,
        .lrwork = read_size(call->lrwork, width),
        .liwork = read_size(call->liwork, width),
        .rwork = (char *)call->rwork,
        .iwork = (char *)call->iwork,
        .values = (char *)call->values,
        .support = (char *)call->support,
        .found = (char *)call->found,
        .tolerance = call->tolerance,
        .lower = call->lower,
        .upper = call->upper,
        .first = call->first,
        .last = call->last,
    };
    return (!cblas || request->by_rows || call->order == CBLAS_COLUMN_MAJOR) &&
           decode(&side_option, cblas, call->side, &request->side) &&
           decode(&uplo_option, cblas, call->uplo, &request->uplo) &&
           decode(&trans_option, cblas, call->trans, &request->trans) &&
           decode(&trans_option, cblas, call->trans_b, &request->trans_b) &&
           decode(&diag_option, cblas, call->diag, &request->diag) &&
           decode(&job_option, cblas, call->job, &request->job) &&
           decode(&range_option, cblas, call->range, &request->range) && request->m >= 0 && request->n >= 0 &&
           request->k >= 0;
}

static enum routine routine_for(const struct request *request) {
    enum routine routine = 0;
    while (routines[routine].kind != request->kind || routines[routine].type != request->type)
        routine++;
    return routine;
}

struct call call_from_request(struct origin origin, const struct request *request,
                              struct arguments *arguments) {
    *arguments = (struct arguments){
        .side = encode(&side_option, origin.cblas, request->side),
        .uplo = encode(&uplo_option, origin.cblas, request->uplo),
        .trans = encode(&trans_option, origin.cblas, request->trans),
        .trans_b = encode(&trans_option, origin.cblas, request->trans_b),
        .diag = encode(&diag_option, origin.cblas, request->diag),
        .alpha = number_as(request->type, request->alpha),
        .beta = number_as(request->type, request->beta),
    };
    return (struct call){origin,           routine_for(request), CBLAS_COLUMN_MAJOR,  &arguments->side,
                         &arguments->uplo, &arguments->trans,    &arguments->trans_b, &arguments->diag,
                         &request->m,      &request->n,          &request->k,         &request->lda,
                         &request->ldb,    &request->ldc,        &request->lwork,     &arguments->alpha,
                         &arguments->beta, request->a,           request->b,          request->c,
                         request->pivots,  request->tau,         request->work,       &arguments->info,
                         &request->job,    &request->range,      &request->lrwork,    &request->liwork,
                         request->rwork,   request->iwork,       request->values,     request->support,
                         request->found,   request->tolerance,   request->lower,      request->upper,
                         request->first,   request->last};
}
