#include "client/blas/interpose/transposition.h"

#include <errno.h>
#include <pthread.h>

#include "client/blas/interpose/own.h"
#include "client/blas/interpose/probe.h"
#include "client/blas/level3/copy.h"
#include "client/blas/runtime/copy_threads.h"
#include "client/blas/runtime/environment.h"
#include "proto/clock.h"

enum { LEAST_STRIDE_BYTES = 1024, PIECE_ELEMENTS = 512 };

/* Sharing is tried at the cost of this part of the time that the library has taken, and no more. */
enum { TIME_PER_CREDIT = 64, STARTING_CREDIT_NS = 30000 };

/* Neighbouring columns share cache lines, so only this many together show the library's pace. */
enum { GROUP = 16 };

/* Matrices of one column, by rows, so that a pitch is an increment. */
struct column {
    struct matrix to, from;
};

/* The calls that have copied one column after another. */
static _Thread_local struct series {
    const char *next; /* where the next column starts, on its strided side */
    bool is_shared;
    int64_t credit_ns, group_ns, quickest_group_ns, calls_alone;
} series;

static void copy_piece(const void *argument, int piece, int pieces) {
    const struct column *column = argument;
    int64_t count = column->to.rows;
    struct range rows = range_of(count * piece / pieces, count * (piece + 1) / pieces), one = {0, 1};
    copy_small(submatrix(column->to, rows, one), submatrix(column->from, rows, one));
}

static bool lies_before(const struct matrix *one, const struct matrix *other) {
    return (uintptr_t)one->data + byte_offset(one, one->rows - 1, 1) <= (uintptr_t)other->data;
}

/* False unless one side is contiguous, the other widely strided, and the two lie apart. */
static bool read_column(const struct call *call, int width, struct column *column) {
    jm_type type = routines[call->routine].type;
    int64_t count = read_integer(call->n, width);
    struct matrix from = {(char *)call->a, type, true, false, count, 1, read_integer(call->lda, width)};
    struct matrix to = {(char *)call->b, type, true, false, count, 1, read_integer(call->ldb, width)};
    *column = (struct column){to, from};
    return count >= SHORTEST_SHARED_COPY && MIN(from.pitch, to.pitch) == 1 &&
           MAX(from.pitch, to.pitch) >= LEAST_STRIDE_BYTES / type_size(type) &&
           (lies_before(&to, &from) || lies_before(&from, &to));
}

static void copy_shared(const struct column *column) {
    int cancel_state, saved_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    unsigned environment = environment_swap(DEFAULT_ENVIRONMENT);
    copy_threads_run_pieces(copy_piece, column,
                            (int)MIN(copy_threads_size(), column->to.rows / PIECE_ELEMENTS));
    environment_swap(environment);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

static void note_time(int64_t ns) {
    if (series.is_shared) {
        series.credit_ns += series.quickest_group_ns / GROUP - ns;
        series.is_shared = series.credit_ns > 0;
        return;
    }
    series.credit_ns += ns / TIME_PER_CREDIT;
    series.group_ns += ns;
    if (++series.calls_alone % GROUP)
        return;
    series.quickest_group_ns = MIN(series.quickest_group_ns, series.group_ns);
    series.group_ns = 0;
    series.is_shared = series.credit_ns > STARTING_CREDIT_NS;
}

/* Whether it is the column after the last one. */
static bool continues_series(const struct column *column) {
    const char *strided = column->from.pitch > 1 ? column->from.data : column->to.data;
    bool continues = strided == series.next;
    if (!continues)
        series = (struct series){.quickest_group_ns = INT64_MAX};
    series.next = strided + type_size(column->to.type);
    return continues;
}

void transposition_copy(const struct call *call) {
    struct column column;
    /* The low halves of the integers rule out most calls, without a probe of their width. */
    bool may_share = copy_threads_size() > 1 && !own_has_thread &&
                     read_column(call, sizeof(int32_t), &column) && continues_series(&column);
    if (!may_share) {
        own_call(call);
        return;
    }
    uint64_t started = now_ns();
    int width = series.is_shared ? probe_width(call) : 0;
    if (width && read_column(call, width, &column))
        copy_shared(&column);
    else
        own_call(call);
    note_time((int64_t)(now_ns() - started));
}
