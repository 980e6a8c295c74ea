#include "client/blas/interpose/transposition.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "client/blas/interpose/own.h"
#include "client/blas/interpose/probe.h"
#include "client/blas/runtime/copy_threads.h"
#include "client/blas/runtime/environment.h"
#include "proto/clock.h"

enum { LEAST_STRIDE_BYTES = 1024, SHARE_ELEMENTS = 512 };

/* Sharing is tried at the cost of this part of the time that the library has taken, and no more. */
enum { TIME_PER_CREDIT = 64, STARTING_CREDIT_NS = 30000 };

/* Neighbouring columns share cache lines, so only this many together show the library's pace. */
enum { GROUP = 16 };

struct column {
    char *to;
    const char *from;
    int64_t count, to_stride, from_stride; /* strides in bytes */
    size_t size;
    atomic_uint *taken; /* a bit for each piece */
};

/* The calls that have copied one column after another. */
static _Thread_local struct series {
    const char *next; /* where the next column starts, on its strided side */
    bool is_shared;
    int64_t credit_ns, group_ns, quickest_group_ns, calls_alone;
} series;

static inline void copy_elements(const struct column *column, int64_t start, int64_t end, size_t size) {
    char *to = column->to;
    const char *from = column->from;
    for (int64_t i = start, to_stride = column->to_stride, from_stride = column->from_stride; i < end; i++)
        memcpy(to + i * to_stride, from + i * from_stride, size);
}

/* A thread takes the same piece of each column if it can, as its cache has those lines. */
static void copy_piece(const void *argument, int share, int shares) {
    (void)share;
    static _Thread_local int piece;
    const struct column *column = argument;
    for (piece %= shares; atomic_fetch_or(column->taken, 1U << piece) & 1U << piece;)
        piece = (piece + 1) % shares;
    int64_t start = column->count * piece / shares, end = column->count * (piece + 1) / shares;
    if (column->size == sizeof(float))
        copy_elements(column, start, end, sizeof(float));
    else if (column->size == sizeof(double))
        copy_elements(column, start, end, sizeof(double));
    else
        copy_elements(column, start, end, sizeof(double complex));
}

/* False unless one side is contiguous, the other widely strided, and the two lie apart. */
static bool read_column(const struct call *call, int width, struct column *column) {
    int64_t size = type_size(routines[call->routine].type), count = read_integer(call->n, width);
    int64_t from_step = read_integer(call->lda, width), to_step = read_integer(call->ldb, width);
    int64_t step = MAX(from_step, to_step);
    if (count < SHORTEST_SHARED_COPY || MIN(from_step, to_step) != 1 || step < LEAST_STRIDE_BYTES / size)
        return false;
    *column = (struct column){(char *)call->b,  call->a,      count, to_step * size,
                              from_step * size, (size_t)size, NULL};
    uintptr_t to = (uintptr_t)column->to, from = (uintptr_t)column->from;
    return to >= from + (count - 1) * column->from_stride + size ||
           from >= to + (count - 1) * column->to_stride + size;
}

static void copy_shared(struct column column) {
    int cancel_state, saved_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    unsigned environment = environment_swap(DEFAULT_ENVIRONMENT);
    atomic_uint taken = 0;
    column.taken = &taken;
    copy_threads_run(copy_piece, &column, (int)MIN(copy_threads_size(), column.count / SHARE_ELEMENTS));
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
    const char *strided = column->from_stride > column->to_stride ? column->from : column->to;
    bool continues = strided == series.next;
    if (!continues)
        series = (struct series){.quickest_group_ns = INT64_MAX};
    series.next = strided + column->size;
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
        copy_shared(column);
    else
        own_call(call);
    note_time((int64_t)(now_ns() - started));
}
