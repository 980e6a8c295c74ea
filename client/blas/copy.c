#include "client/blas/copy.h"

#include <emmintrin.h>
#include <float.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "client/blas/crew.h"

enum { SHARE_BYTES = 128 << 10, HUGE_PAGE = 2 << 20, PAGE = 4096, CACHE_LINE = 64, VECTOR = sizeof(__m128i) };

struct copy {
    const struct product *product; /* its c is the destination */
    const struct matrix *source;
    atomic_int *reach; /* NULL if it is not wanted */
};

/* The extremes of the magnitudes seen, but for zeros, in the top 16 bits of each real's place. */
struct extremes {
    __m128i least, greatest;
};

/* Subtracting 1 turns a zero into the greatest magnitude, and lowers no other by more than a binade. */
static inline void note(struct extremes *extremes, __m128i reals, bool narrow) {
    __m128i no_sign = _mm_set1_epi16(INT16_MAX), minus_one = _mm_set1_epi32(-1);
    __m128i lowered = narrow ? _mm_add_epi32(reals, minus_one) : _mm_add_epi64(reals, minus_one);
    extremes->least = _mm_min_epi16(extremes->least, _mm_and_si128(lowered, no_sign));
    extremes->greatest = _mm_max_epi16(extremes->greatest, _mm_and_si128(reals, no_sign));
}

static void note_few(struct extremes *extremes, const char *from, size_t bytes, bool narrow) {
    __m128i padded[CACHE_LINE / VECTOR] = {0};
    memcpy(padded, from, bytes);
    for (size_t i = 0; i * VECTOR < bytes; i++)
        note(extremes, padded[i], narrow);
}

static int reach_of(struct extremes extremes, bool narrow) {
    int16_t least[VECTOR / 2], greatest[VECTOR / 2];
    memcpy(least, &extremes.least, VECTOR);
    memcpy(greatest, &extremes.greatest, VECTOR);
    int step = narrow ? 2 : 4, fraction_bits = narrow ? 7 : 4,
        bias = (narrow ? FLT_MAX_EXP : DBL_MAX_EXP) - 1;
    int64_t reach = 0;
    for (int i = step - 1; i < VECTOR / 2; i += step)
        reach = larger(reach,
                       larger(bias - (least[i] >> fraction_bits), (greatest[i] >> fraction_bits) + 1 - bias));
    return (int)reach;
}

/* Stores round the cache, which saves reading the destination. memcpy does so only for far longer runs.
 * With `extremes`, `to` starts a cache line. */
static inline __attribute__((always_inline)) void stream(char *to, const char *from, size_t bytes,
                                                         struct extremes *extremes, bool narrow) {
    size_t done = (size_t)smaller((int64_t)(-(uintptr_t)to % CACHE_LINE), (int64_t)bytes);
    memcpy(to, from, done);
    struct extremes seen = extremes ? *extremes : (struct extremes){0}; /* stays in registers */
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        _mm_prefetch(from + done + PAGE, _MM_HINT_T1); /* the processor's own stops at each page's end */
        for (size_t i = 0; i < CACHE_LINE; i += VECTOR) {
            __m128i reals = _mm_loadu_si128((const __m128i *)(from + done + i));
            _mm_stream_si128((__m128i *)(to + done + i), reals);
            if (extremes)
                note(&seen, reals, narrow);
        }
    }
    memcpy(to + done, from + done, bytes - done);
    if (extremes)
        *extremes = seen;
    if (extremes && done < bytes)
        note_few(extremes, from + done, bytes - done, narrow);
}

/* A real beta scales each part alone, so that an infinity in one does not make the other NaN. */
#define DEFINE_ADD_SCALED(REAL)                                                               \
    static void add_scaled_##REAL(REAL to[restrict], const REAL from[restrict], size_t count, \
                                  double complex beta) {                                      \
        REAL real = (REAL)creal(beta), imag = (REAL)cimag(beta);                              \
        for (size_t i = 0; imag == 0 && i < count; i++)                                       \
            to[i] = from[i] + real * to[i];                                                   \
        for (size_t i = 0; imag != 0 && i < count; i += 2) {                                  \
            REAL x = to[i], y = to[i + 1];                                                    \
            to[i] = from[i] + (real * x - imag * y);                                          \
            to[i + 1] = from[i + 1] + (real * y + imag * x);                                  \
        }                                                                                     \
    }

DEFINE_ADD_SCALED(float)
DEFINE_ADD_SCALED(double)

static struct range span_of_line(const struct product *product, int64_t line) {
    int64_t length = line_length(&product->c);
    if (product->part == PART_ALL)
        return (struct range){0, length};
    bool up_to_diagonal = (product->part == PART_UPPER) != product->c.by_rows;
    return up_to_diagonal ? (struct range){0, line + 1} : (struct range){line, length - line};
}

static void clear_imaginary_part(const struct matrix *c, int64_t line) {
    size_t half = (size_t)type_size(c->type) / 2;
    memset(c->data + byte_offset(c, line, line) + half, 0, half);
}

static void copy_line(const struct copy *copy, int64_t line, struct extremes *extremes) {
    const struct product *product = copy->product;
    const struct matrix *c = &product->c;
    struct range span = span_of_line(product, line);
    int64_t size = type_size(c->type);
    void *to = c->data + (line * c->pitch + span.start) * size;
    const void *from = copy->source->data + (line * copy->source->pitch + span.start) * size;
    size_t bytes = (size_t)(span.count * size);
    bool narrow = type_part(c->type) == JM_F32;
    if (product->hermitian) /* it may hold anything, and must raise no flag */
        clear_imaginary_part(c, line);
    if (copy->reach && narrow)
        stream(to, from, bytes, extremes, true);
    else if (copy->reach)
        stream(to, from, bytes, extremes, false);
    else if (product->beta == 0)
        stream(to, from, bytes, NULL, false);
    else if (narrow)
        add_scaled_float(to, from, bytes / sizeof(float), product->beta);
    else
        add_scaled_double(to, from, bytes / sizeof(double), product->beta);
    if (product->hermitian)
        clear_imaginary_part(c, line);
}

static void copy_share(const void *argument, int share, int shares) {
    const struct copy *copy = argument;
    int64_t lines = line_count(copy->source);
    struct extremes extremes = {.least = _mm_set1_epi16(INT16_MAX)};
    for (int64_t line = lines * share / shares; line < lines * (share + 1) / shares; line++)
        copy_line(copy, line, &extremes);
    _mm_sfence();
    if (!copy->reach)
        return;
    int reach = reach_of(extremes, type_part(copy->source->type) == JM_F32);
    int known = *copy->reach;
    while (known < reach && !atomic_compare_exchange_weak(copy->reach, &known, reach))
        continue;
}

int shares_for(const struct matrix *matrix) {
    int64_t bytes = matrix->rows * matrix->columns * type_size(matrix->type);
    return bytes ? (int)smaller(line_count(matrix), 1 + bytes / SHARE_BYTES) : 0;
}

void copy_out(const struct product *product, const struct matrix *result) {
    crew_run(copy_share, &(struct copy){product, result, NULL}, shares_for(result));
}

int copy_in(const struct matrix *staged, const struct matrix *source) {
    atomic_int reach = 0;
    crew_run(copy_share, &(struct copy){&(struct product){.c = *staged}, source, &reach}, shares_for(source));
    return reach;
}

struct pages {
    char *first;
    int64_t bytes, lead; /* lead: from the start of the first huge page to `first` */
};

static void fault_share(const void *argument, int share, int shares) {
    (void)shares;
    const struct pages *pages = argument;
    int64_t start = (int64_t)share * HUGE_PAGE - pages->lead, end = smaller(start + HUGE_PAGE, pages->bytes);
    start = larger(start, 0);
    madvise(pages->first + start, (size_t)(end - start), MADV_POPULATE_WRITE);
}

void fault_in(const struct matrix *matrix) {
    int64_t bytes = matrix->rows * matrix->columns * type_size(matrix->type);
    if (bytes < 2 * (int64_t)HUGE_PAGE || matrix->pitch != line_length(matrix))
        return;
    int64_t offset = (int64_t)((uintptr_t)matrix->data % PAGE);
    char *first = matrix->data - offset;
    struct pages pages = {first, offset + bytes, (int64_t)((uintptr_t)first % HUGE_PAGE)};
    crew_run(fault_share, &pages, (int)((pages.lead + pages.bytes + HUGE_PAGE - 1) / HUGE_PAGE));
}
