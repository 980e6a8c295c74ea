/* The fold that finds the k greatest. An element that beats its row's bar joins the row's list, which stays
 * in order of column. A full list, of 2k or more, is cut to its best k, and the worst of those is the new
 * bar. A cut takes time in proportion to the list on any data, so even a rising row is done in linear time.
 */
#include "kernels/cpu/vector/keys.h"

enum { SHORT_LIST = 64 }; /* the bits in a word */

/* One row's, with the fold's `room` entries. */
struct list {
    char *keys, *values;
    s64 *indices;
};

INLINE struct list list_from(struct list list, ptrdiff_t first, int size) {
    return (struct list){list.keys + first * size, list.values + first * size, list.indices + first};
}

INLINE struct list list_of(const struct fold *fold, char *state, int row, int size) {
    struct list all = {state + fold->keys, state + fold->values, (s64 *)(state + fold->indices)};
    return list_from(all, (ptrdiff_t)row * fold->room, size);
}

INLINE void move_entry(struct list to, int at, struct list from, int index, int size) {
    s64 key = word_at(from.keys, index, size), value = word_at(from.values, index, size);
    to.indices[at] = from.indices[index];
    set_word(to.keys, at, key, size);
    set_word(to.values, at, value, size);
}

/* A list's room is whole vectors. */
INLINE int count_above(const char *keys, int count, s64 bar, int size) {
    const int lanes = VECTOR_BYTES / size;
    int above = 0, i = 0;
    for (; i + lanes < count; i += lanes)
        above += __builtin_popcount(greater_bits(load(keys + i * size), splat(bar, size), size));
    unsigned last = greater_bits(load(keys + i * size), splat(bar, size), size);
    return above + __builtin_popcount(last & present_bits(count - i, size));
}

/* A key that at most k of the list are above, and at least k are not below. By bisection. */
INLINE s64 find_bar(const char *keys, int count, int k, int size) {
    s64 low = extreme_key(keys, count, -1, size), high = extreme_key(keys, count, 0, size);
    while (low < high) {
        s64 middle = low + (s64)(((u64)high - (u64)low) / 2);
        int above = count_above(keys, count, middle, size);
        if (above == k)
            return middle;
        low = above > k ? middle + 1 : low;
        high = above > k ? high : middle;
    }
    return low;
}

/* Keeps the best k of more than k, in their order. Returns the least key among them. */
INLINE s64 cut_sized(struct list list, int count, int k, int size) {
    s64 bar = find_bar(list.keys, count, k, size);
    int ties = k - count_above(list.keys, count, bar, size), kept = 0;
    for (int i = 0; i < count; i++) {
        s64 key = word_at(list.keys, i, size);
        move_entry(list, kept, list, i, size);
        kept += key > bar;
        if (__builtin_expect(key == bar, 0) && ties-- > 0)
            kept++;
    }
    return extreme_key(list.keys, k, -1, size);
}

static s64 cut(struct list list, int count, int k, int size) {
    return size == 4 ? cut_sized(list, count, k, 4) : cut_sized(list, count, k, 8);
}

/* A row, while it is fed. */
struct contest {
    struct list list;
    int count;
    s64 bar;
};

INLINE struct contest open_contest(const struct fold *fold, const struct fold_span *span, int row, int size) {
    row += span->row;
    return (struct contest){list_of(fold, span->state, row, size), ((int *)(span->state + fold->counts))[row],
                            word_at(span->state + fold->bars, row, size)};
}

INLINE void close_contest(const struct fold *fold, const struct fold_span *span, int row,
                          const struct contest *contest, int size) {
    ((int *)(span->state + fold->counts))[span->row + row] = contest->count;
    set_word(span->state + fold->bars, span->row + row, contest->bar, size);
}

INLINE void enter(const struct fold *fold, const struct fold_span *span, struct contest *contest, int at,
                  int column, int size) {
    set_word(contest->list.keys, contest->count, word_at(span->keys, at, size), size);
    set_word(contest->list.values, contest->count, word_at(span->values, at, size), size);
    contest->list.indices[contest->count] = index_of(span, at, column);
    if (++contest->count < fold->room)
        return;
    s64 least = cut(contest->list, contest->count, fold->k, size);
    contest->bar = MAX(contest->bar, least);
    contest->count = fold->k;
}

/* How many of the span's columns are among the part's first k. They join even with the lowest of all keys. */
INLINE int free_entries(const struct fold *fold, const struct fold_span *span) {
    return (int)MIN(MAX(fold->k - span->column, 0), span->columns);
}

INLINE void feed_row(const struct fold *fold, const struct fold_span *span, int row, int size) {
    const int lanes = VECTOR_BYTES / size, columns = (int)span->columns, first = row * columns;
    const char *keys = span->keys + first * size;
    struct contest contest = open_contest(fold, span, row, size);
    int c = 0;
    for (const int end = free_entries(fold, span); c < end; c++)
        enter(fold, span, &contest, first + c, c, size);
    /* Nothing below the least of the last k can win, and in a rising row that is all the rest. */
    if (columns >= 2 * fold->k && word_at(keys, columns - 1, size) > contest.bar) {
        s64 least = extreme_key(keys + (columns - fold->k) * size, fold->k, -1, size);
        contest.bar = least > contest.bar ? least - 1 : contest.bar;
    }
    for (; c < columns; c += lanes) {
        unsigned winners = greater_bits(load(keys + c * size), splat(contest.bar, size), size);
        if (__builtin_expect(!winners, 1))
            continue;
        for (winners &= present_bits(columns - c, size); winners; winners &= winners - 1)
            enter(fold, span, &contest, first + c + __builtin_ctz(winners), c + __builtin_ctz(winners), size);
    }
    close_contest(fold, span, row, &contest, size);
}

static void feed(const struct fold *fold, const struct fold_span *span) {
    const struct fold own_fold = *fold; /* which the compiler knows that no store changes */
    const struct fold_span own_span = *span;
    for (int r = 0; r < span->rows; r++) {
        if (type_size(fold->type) == 4)
            feed_row(&own_fold, &own_span, r, 4);
        else
            feed_row(&own_fold, &own_span, r, 8);
    }
}

static void begin(const struct fold *fold, const struct fold_span *span) {
    int size = type_size(fold->type);
    for (int r = 0; r < span->rows; r++)
        close_contest(fold, span, r, &(struct contest){.bar = size == 4 ? INT32_MIN : INT64_MIN}, size);
}

/* Of equal keys, the left run's comes first. */
INLINE void merge(struct list to, struct list from, int left, int middle, int end, int size) {
    int at = left, right = middle;
    while (left < middle && right < end) {
        int takes_right = word_at(from.keys, right, size) > word_at(from.keys, left, size);
        move_entry(to, at++, from, left + ((right - left) & -takes_right), size);
        right += takes_right;
        left += !takes_right;
    }
    for (int rest = left < middle ? left : right; at < end;)
        move_entry(to, at++, from, rest++, size);
}

/* A merge sort, to and fro between the list's first `count` entries and its next. */
INLINE void sort(struct list list, int count, int size) {
    struct list from = list, to = list_from(list, count, size);
    for (int run = 1; run < count || from.keys != list.keys; run *= 2) {
        for (int left = 0; left < count; left += 2 * run)
            merge(to, from, left, MIN(left + run, count), MIN(left + 2 * run, count), size);
        struct list merged = to;
        to = from;
        from = merged;
    }
}

/* For a short list it is quicker to count, for each entry, those that come before it. */
INLINE void sort_by_counting(struct list list, int count, int k, int size) {
    const int lanes = VECTOR_BYTES / size;
    s64 values[SHORT_LIST], indices[SHORT_LIST];
    for (int i = 0; i < count; i++) {
        vector key = splat(word_at(list.keys, i, size), size);
        u64 above = 0, below = 0, earlier = (UINT64_C(1) << i) - 1;
        for (int j = 0; j < count; j += lanes) {
            above |=
                (u64)(greater_bits(load(list.keys + j * size), key, size) & present_bits(count - j, size))
                << j;
            below |= (u64)greater_bits(key, load(list.keys + j * size), size) << j;
        }
        int rank = __builtin_popcountll(above | (earlier & ~below));
        values[rank] = word_at(list.values, i, size);
        indices[rank] = list.indices[i];
    }
    for (int i = 0; i < count && i < k; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the ranks are a permutation
        set_word(list.values, i, values[i], size);
        list.indices[i] = indices[i];
    }
}

INLINE void finish(struct list list, int count, int k, int size) {
    if (count > MAX(k, VECTOR_GRAIN)) {
        cut(list, count, k, size);
        count = k;
    }
    if (count <= SHORT_LIST)
        sort_by_counting(list, count, k, size);
    else
        sort(list, count, size);
}

static void end(const struct fold *fold, const struct fold_span *span) {
    int size = type_size(fold->type);
    for (int r = 0; r < span->rows; r++) {
        struct contest contest = open_contest(fold, span, r, size);
        if (size == 4)
            finish(contest.list, contest.count, fold->k, 4);
        else
            finish(contest.list, contest.count, fold->k, 8);
    }
}

const struct fold_routines OF_ISA(tops) = {begin, feed, end};
