#include "client/blas/level3/copy.h"

#include <float.h>
#include <immintrin.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "client/blas/runtime/copy_threads.h"

enum { SHARE_BYTES = 128 << 10, HUGE_PAGE = 2 << 20, PAGE = 4096, CACHE_LINE = 64, VECTOR = sizeof(__m128i) };

struct copy {
    const struct product *product; /* its c is the destination */
    const struct matrix *source;
};

void stream(char *to, const char *from, size_t bytes) {
    size_t done = MIN(-(uintptr_t)to % CACHE_LINE, bytes);
    memcpy(to, from, done);
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        _mm_prefetch(from + done + PAGE, _MM_HINT_T1); /* the processor's own stops at each page's end */
        for (size_t i = done; i < done + CACHE_LINE; i += VECTOR)
            _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
    }
    memcpy(to + done, from + done, bytes - done);
}

static inline void copy_spaced(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                               int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memmove(to + i * to_stride, from + i * from_stride, size);
}

void copy_small(struct matrix to, struct matrix from) {
    if (to.rows < to.columns) {
        to = transposed(to);
        from = transposed(from);
    }
    int64_t to_stride = byte_offset(&to, 1, 0), stride = byte_offset(&from, 1, 0), size = type_size(to.type);
    for (int64_t column = 0; column < to.columns; column++) {
        char *first = element_at(&to, 0, column), *source = element_at(&from, 0, column);
        if (size == sizeof(float))
            copy_spaced(first, to_stride, source, stride, to.rows, sizeof(float));
        else if (size == sizeof(double))
            copy_spaced(first, to_stride, source, stride, to.rows, sizeof(double));
        else
            copy_spaced(first, to_stride, source, stride, to.rows, sizeof(double complex));
    }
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

static void copy_line(const struct copy *copy, int64_t line) {
    const struct product *product = copy->product;
    const struct matrix *c = &product->c;
    struct range span = span_of_line(product, line);
    int64_t size = type_size(c->type);
    void *to = c->data + (line * c->pitch + span.start) * size;
    const void *from = copy->source->data + (line * copy->source->pitch + span.start) * size;
    size_t bytes = (size_t)(span.count * size);
    if (product->hermitian) /* it may hold anything, and must raise no flag */
        clear_imaginary_part(c, line);
    if (product->beta == 0)
        stream(to, from, bytes);
    else if (type_part(c->type) == JM_F32)
        add_scaled_float(to, from, bytes / sizeof(float), product->beta);
    else
        add_scaled_double(to, from, bytes / sizeof(double), product->beta);
    if (product->hermitian)
        clear_imaginary_part(c, line);
}

static void copy_share(const void *argument, int share, int shares) {
    const struct copy *copy = argument;
    int64_t lines = line_count(copy->source);
    for (int64_t line = lines * share / shares; line < lines * (share + 1) / shares; line++)
        copy_line(copy, line);
    _mm_sfence();
}

int shares_for(const struct matrix *matrix) {
    int64_t bytes = matrix->rows * matrix->columns * type_size(matrix->type);
    return bytes ? (int)MIN(line_count(matrix), 1 + bytes / SHARE_BYTES) : 0;
}

void copy_out(const struct product *product, const struct matrix *result) {
    copy_threads_run(copy_share, &(struct copy){product, result}, shares_for(result));
}

/* Copying in, which also finds the range of the values */

#define AVX2 __attribute__((target("avx2")))

enum { NEAR_BYTES = 4 * CACHE_LINE };

struct copy_in_task {
    const struct matrix *staged, *source;
    atomic_int *reach;
};

/* Of the magnitudes but 0, shifted up by a bit. Only the top 16 bits of each real's place count. */
struct extremes {
    __m256i least, greatest;
};

/* Doubling drops the sign. Subtracting 1 makes a zero the greatest, and lowers no other by over a binade. */
static inline AVX2 void store_and_note(char *to, __m256i reals, bool narrow, struct extremes *extremes) {
    _mm256_stream_si256((__m256i *)to, reals);
    __m256i minus_one = _mm256_set1_epi32(-1);
    __m256i doubled = narrow ? _mm256_add_epi32(reals, reals) : _mm256_add_epi64(reals, reals);
    __m256i lowered = narrow ? _mm256_add_epi32(doubled, minus_one) : _mm256_add_epi64(doubled, minus_one);
    extremes->least = _mm256_min_epu16(extremes->least, lowered);
    extremes->greatest = _mm256_max_epu16(extremes->greatest, doubled);
}

/* Fills up the last cache line with zeros. */
static inline AVX2 void stage_line(char *to, const char *from, int64_t bytes, bool narrow,
                                   struct extremes *extremes) {
    int64_t done = 0;
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        _mm_prefetch(from + done + PAGE, _MM_HINT_T1);
        _mm_prefetch(from + done + NEAR_BYTES,
                     _MM_HINT_T0); /* the arithmetic leaves less room to read ahead */
        for (int i = 0; i < CACHE_LINE; i += (int)sizeof(__m256i))
            store_and_note(to + done + i, _mm256_loadu_si256((const __m256i *)(from + done + i)), narrow,
                           extremes);
    }
    for (int i = 0; done < bytes && i < CACHE_LINE; i += (int)sizeof(__m256i)) {
        __m256i inside = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(bytes - done) - i),
                                            _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
        store_and_note(to + done + i, _mm256_maskload_epi32((const int *)(from + done + i), inside), narrow,
                       extremes);
    }
}

static inline AVX2 int reach_of(struct extremes extremes, bool narrow) {
    enum { PLACES = sizeof(__m256i) / sizeof(int16_t) };
    uint16_t least[PLACES], greatest[PLACES];
    memcpy(least, &extremes.least, sizeof least);
    memcpy(greatest, &extremes.greatest, sizeof greatest);
    int stride = narrow ? 2 : 4, fraction_bits = narrow ? 8 : 5,
        bias = (narrow ? FLT_MAX_EXP : DBL_MAX_EXP) - 1;
    int reach = 0;
    for (int i = stride - 1; i < PLACES; i += stride)
        reach =
            MAX(reach, MAX(bias - (least[i] >> fraction_bits), (greatest[i] >> fraction_bits) + 1 - bias));
    return reach;
}

static AVX2 void stage_share(const void *argument, int share, int shares) {
    const struct copy_in_task *task = argument;
    const struct matrix *staged = task->staged, *source = task->source;
    bool narrow = type_part(source->type) == JM_F32;
    int64_t lines = line_count(source), size = type_size(source->type);
    struct extremes extremes = {.least = _mm256_set1_epi16(-1)};
    for (int64_t line = lines * share / shares; line < lines * (share + 1) / shares; line++)
        stage_line(staged->data + line * staged->pitch * size, source->data + line * source->pitch * size,
                   line_length(source) * size, narrow, &extremes);
    _mm_sfence();
    int reach = reach_of(extremes, narrow), known = *task->reach;
    while (known < reach && !atomic_compare_exchange_weak(task->reach, &known, reach))
        continue;
}

int copy_in(const struct matrix *staged, const struct matrix *source) {
    if (!__builtin_cpu_supports("avx2")) {
        copy_out(&(struct product){.c = *staged}, source);
        return DBL_MAX_EXP;
    }
    atomic_int reach = 0;
    copy_threads_run(stage_share, &(struct copy_in_task){staged, source, &reach}, shares_for(source));
    return reach;
}

/* New results */

struct pages {
    char *first;
    int64_t bytes, lead; /* lead: from the start of the first huge page to `first` */
};

static void fault_share(const void *argument, int share, int shares) {
    (void)shares;
    const struct pages *pages = argument;
    int64_t start = (int64_t)share * HUGE_PAGE - pages->lead, end = MIN(start + HUGE_PAGE, pages->bytes);
    start = MAX(start, 0);
    madvise(pages->first + start, (size_t)(end - start), MADV_POPULATE_WRITE);
}

void fault_in(const struct matrix *matrix) {
    int64_t bytes = matrix->rows * matrix->columns * type_size(matrix->type);
    if (bytes < 2 * (int64_t)HUGE_PAGE || matrix->pitch != line_length(matrix))
        return;
    int64_t offset = (int64_t)((uintptr_t)matrix->data % PAGE);
    char *first = matrix->data - offset;
    struct pages pages = {first, offset + bytes, (int64_t)((uintptr_t)first % HUGE_PAGE)};
    copy_threads_run(fault_share, &pages, (int)divide_up(pages.lead + pages.bytes, HUGE_PAGE));
}
