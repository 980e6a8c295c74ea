/* The fold that finds a maximum or a minimum, and the operations that make keys. */
#include "kernels/cpu/vector/keys.h"

// NOLINTBEGIN(bugprone-macro-parentheses): types
#define REAL_KEYS(real, key, largest, infinity)                                                         \
    INLINE key key_of_##real(key bits, bool seeks_least) {                                              \
        key magnitude = bits & (largest);                                                               \
        return magnitude > (infinity) ? (largest) : (bits < 0) != seeks_least ? -magnitude : magnitude; \
    }                                                                                                   \
    UNARY(rising_##real, key, key, key_of_##real(x, false))                                             \
    UNARY(falling_##real, key, key, key_of_##real(x, true))
// NOLINTEND(bugprone-macro-parentheses)
REAL_KEYS(f32, s32, INT32_MAX, 0x7f800000)
REAL_KEYS(f64, s64, INT64_MAX, 0x7ff0000000000000)
UNARY(rising_s32, s32, s32, x)
UNARY(rising_s64, s64, s64, x)
UNARY(rising_u32, s32, s32, x ^ INT32_MIN)
UNARY(rising_u64, s64, s64, x ^ INT64_MIN)
UNARY(falling_s32, s32, s32, ~x)
UNARY(falling_s64, s64, s64, ~x)
UNARY(falling_u32, s32, s32, x ^ INT32_MAX)
UNARY(falling_u64, s64, s64, x ^ INT64_MAX)

#define KEYS_OF(type) \
    { rising_##type, falling_##type }
const struct keys OF_ISA(keys) = {{[JM_F32] = KEYS_OF(f32),
                                   [JM_F64] = KEYS_OF(f64),
                                   [JM_S32] = KEYS_OF(s32),
                                   [JM_S64] = KEYS_OF(s64),
                                   [JM_U32] = KEYS_OF(u32),
                                   [JM_U64] = KEYS_OF(u64)}};

/* The state of a span's rows. */
struct bests {
    char *keys, *values;
    s64 *indices;
};

/* The greatest key is known to be among them. */
INLINE int first_position(const char *keys, s64 greatest, int size) {
    const int lanes = VECTOR_BYTES / size;
    for (int i = 0;; i += lanes) {
        unsigned equal = greater_bits(splat(greatest, size), load(keys + i * size), size);
        equal ^= present_bits(lanes, size);
        if (equal)
            return i + __builtin_ctz(equal);
    }
}

INLINE void feed_along(struct bests bests, const struct fold_span *span, bool gives_index, int size) {
    const int columns = (int)span->columns;
    for (int r = 0; r < span->rows; r++) {
        const char *keys = span->keys + r * columns * size;
        s64 greatest = extreme_key(keys, columns, 0, size);
        if (span->column > 0 && greatest <= word_at(bests.keys, r, size))
            continue;
        int column = first_position(keys, greatest, size);
        set_word(bests.keys, r, greatest, size);
        set_word(bests.values, r, word_at(span->values, r * columns + column, size), size);
        if (gives_index)
            bests.indices[r] = index_of(span, r * columns + column, column);
    }
}

/* Each array has a loop of its own, since they differ in width. The keys must come last. */
#define KEEP_WINNERS(key, array, winner)                                                              \
    VECTORISED for (int r = 0; r < rows; r++) {                                                       \
        __typeof__(*(array)) held = (array)[r], offered = (winner);                                   \
        (array)[r] = (is_first | (((const key *)keys)[r] > ((key *)bests.keys)[r])) ? offered : held; \
    }

// NOLINTBEGIN(bugprone-macro-parentheses): a type
#define DEFINE_FEED_ACROSS(key)                                                                         \
    static void feed_across_##key(struct bests bests, const struct fold_span *span, bool gives_index) { \
        const int rows = span->rows;                                                                    \
        for (int c = 0; c < span->columns; c++) {                                                       \
            const key *keys = (const key *)span->keys + c * rows;                                       \
            const key *values = (const key *)span->values + c * rows;                                   \
            const s64 *indices = span->indices ? span->indices + c * rows : NULL;                       \
            const s64 column = span->origin + span->column + c;                                         \
            const int is_first = span->column + c == 0;                                                 \
            if (gives_index && indices)                                                                 \
                KEEP_WINNERS(key, bests.indices, indices[r])                                            \
            else if (gives_index)                                                                       \
                KEEP_WINNERS(key, bests.indices, column)                                                \
            KEEP_WINNERS(key, (key *)bests.values, values[r])                                           \
            KEEP_WINNERS(key, (key *)bests.keys, keys[r])                                               \
        }                                                                                               \
    }
// NOLINTEND(bugprone-macro-parentheses)
DEFINE_FEED_ACROSS(s32)
DEFINE_FEED_ACROSS(s64)

static void feed(const struct fold *fold, const struct fold_span *span) {
    int size = type_size(fold->type);
    struct bests bests = {span->state + fold->keys + span->row * size,
                          span->state + fold->values + span->row * size,
                          (s64 *)(span->state + fold->indices) + span->row};
    if (fold->is_across)
        (size == 4 ? feed_across_s32 : feed_across_s64)(bests, span, fold->gives_index);
    else if (size == 4)
        feed_along(bests, span, fold->gives_index, 4);
    else
        feed_along(bests, span, fold->gives_index, 8);
}

const struct fold_routines OF_ISA(bests) = {.feed = feed};
