// Reductions, as kernels/expr/ir.h defines them. A fold is what is known of some of a row's terms:
//
//     Fold::none()              of no terms
//     Fold::of(terms, position) of a run, whose term i is at position + i in the row
//     fold.merge(other)         both sides get the same bits, so threads that swap folds agree
//     fold.result()
#pragma once

#include "kernels/cuda/device/operations.cuh"
#include "kernels/cuda/device/view.cuh"

constexpr u32 WARP_LANES = 32, ALL_LANES = 0xffffffff;

template <class T> using BitsOf = typename Word<sizeof(T)>::Type;
template <class T> constexpr BitsOf<T> TOP_BIT = BitsOf<T>(1) << (8 * sizeof(T) - 1);

template <class T> INLINE T lowest() {
    if constexpr (IS_INTEGER<T>)
        return T(-1) < T(1) ? T(TOP_BIT<T>) : T(0);
    else
        return T(bit_cast<f32>(0xff800000u));
}

template <class T> INLINE T highest() {
    if constexpr (IS_INTEGER<T>)
        return ~lowest<T>();
    else
        return -lowest<T>();
}

// The greater or the lesser of two, and NaN if either is.
template <bool IS_MAX, class T> INLINE T extreme(T x, T y) {
    if constexpr (IS_INTEGER<T>)
        return (x > y) == IS_MAX ? x : y;
#if defined __NVCC__ && __CUDA_ARCH__ >= 800 || defined __CUDACC_RTC__ && __CUDA_ARCH__ >= 800
    else if constexpr (IS_SAME<T, f32>) {
        if constexpr (IS_MAX)
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
        else
            asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
        return x;
    }
#endif
    else
        return x != x || y != y ? T(bit_cast<f32>(0x7fffffffu)) : IS_MAX ? fmax(x, y) : fmin(x, y);
}

// Unsigned, and in the values' order. NaN is above all, and -0 is 0.
template <class T> INLINE BitsOf<T> ordered_key(T x) {
    using Key = BitsOf<T>;
    if constexpr (IS_INTEGER<T>) {
        return Key(x) ^ Key(lowest<T>());
    } else {
        Key bits = bit_cast<Key>(op_add(x, T(0)));
        return x != x ? ~Key(0) : bits & TOP_BIT<T> ? ~bits : bits | TOP_BIT<T>;
    }
}

// A term in a total order: by its key, and then the earlier before the later.
template <class Key> struct Ranked {
    Key key;
    u32 position;

    static INLINE Ranked last() {
        return {0, ~0u};
    }
    INLINE bool beats(const Ranked &other) const {
        if constexpr (sizeof(Key) == 4) // one comparison, with a carry
            return (u64(key) << 32 | other.position) > (u64(other.key) << 32 | position);
        else
            return key > other.key || (key == other.key && position < other.position);
    }
};

// For a fold that has one(term, position).
template <class Fold, class T, int W, class Position>
INLINE Fold fold_in_turn(const Run<T, W> &terms, Position position) {
    Fold fold = Fold::one(terms.at[0], position + 0);
#pragma unroll
    for (int i = 1; i < W; i++)
        fold.merge(Fold::one(terms.at[i], position + i));
    return fold;
}

template <class T> struct SumOf {
    T sum;

    static INLINE SumOf none() {
        return {0};
    }
    static INLINE SumOf one(T term, u32) {
        return {term};
    }
    template <int W, class Position> static INLINE SumOf of(const Run<T, W> &terms, Position position) {
        return fold_in_turn<SumOf>(terms, position);
    }
    INLINE void merge(const SumOf &other) {
        sum = op_add(sum, other.sum);
    }
    INLINE T result() const {
        return sum;
    }
};

template <class T, bool IS_MAX> struct ExtremeOf {
    T best;

    static INLINE ExtremeOf none() {
        return {IS_MAX ? lowest<T>() : highest<T>()};
    }
    template <int W, class Position> static INLINE ExtremeOf of(Run<T, W> terms, Position) {
        // In pairs, so that steps do not wait for one another. Each winner joins the end of a circular queue.
#pragma unroll
        for (int i = 0; i + 1 < W; i++)
            terms.at[i] = extreme<IS_MAX>(terms.at[2 * i % W], terms.at[(2 * i + 1) % W]);
        return {terms.at[W > 1 ? W - 2 : 0]};
    }
    INLINE void merge(const ExtremeOf &other) {
        best = extreme<IS_MAX>(best, other.best);
    }
    INLINE T result() const {
        return best;
    }
};

template <class T> using MaxOf = ExtremeOf<T, true>;
template <class T> using MinOf = ExtremeOf<T, false>;

// The first of the terms that is `best`, their greatest or least. A long run tests for NaN only if it has
// one.
template <bool MAY_BE_NAN = true, class T, int W> INLINE u32 first_equal(const Run<T, W> &terms, T best) {
    if constexpr (MAY_BE_NAN && W > 8) {
        if (best == best)
            return first_equal<false>(terms, best);
    }
    u32 index = W - 1;
#pragma unroll
    for (int i = W - 2; i >= 0; i--)
        index = (terms.at[i] == best) | (MAY_BE_NAN && terms.at[i] != terms.at[i]) ? i : index;
    return index;
}

// Its result is the position. NaN wins both ways.
template <class T, bool IS_MAX> struct PositionOf {
    Ranked<BitsOf<T>> best;

    static INLINE PositionOf none() {
        return {Ranked<BitsOf<T>>::last()};
    }
    static INLINE PositionOf one(T term, u32 position) {
        if constexpr (IS_MAX)
            return {{ordered_key(term), position}};
        else if constexpr (IS_INTEGER<T>)
            return {{~ordered_key(term), position}};
        else
            return {{ordered_key(-term), position}};
    }
    template <int W, class Position> static INLINE PositionOf of(const Run<T, W> &terms, Position position) {
        T best = ExtremeOf<T, IS_MAX>::of(terms, position).result();
        return one(best, position + first_equal(terms, best));
    }
    INLINE void merge(const PositionOf &other) {
        bool loses = other.best.beats(best);
        best = {loses ? other.best.key : best.key, loses ? other.best.position : best.position};
    }
    INLINE u32 result() const {
        return best.position;
    }
};

template <class T> using ArgMaxOf = PositionOf<T, true>;
template <class T> using ArgMinOf = PositionOf<T, false>;

template <class T> struct LogSumExpOf {
    T greatest, sum; // of exp(term - greatest)

    // An infinity is never subtracted from itself.
    static INLINE T weight(T term, T greatest) {
        return exp(term == greatest ? T(0) : op_subtract(term, greatest));
    }
    static INLINE LogSumExpOf none() {
        return {lowest<T>(), 0};
    }
    template <int W, class Position> static INLINE LogSumExpOf of(Run<T, W> terms, Position position) {
        T greatest = MaxOf<T>::of(terms, position).result();
#pragma unroll
        for (T &term : terms.at)
            term = weight(term, greatest);
        return {greatest, SumOf<T>::of(terms, position).result()};
    }
    INLINE void merge(const LogSumExpOf &other) {
        bool leads = greatest > other.greatest;
        T lesser = leads ? other.greatest : greatest;
        greatest = extreme<true>(greatest, other.greatest);
        sum = op_add(leads ? sum : other.sum, multiply(leads ? other.sum : sum, weight(lesser, greatest)));
    }
    INLINE T result() const {
        return op_add(greatest, T(log(sum)));
    }
};

// Any plain value, for moving between threads.
template <class T> struct Words { u32 at[sizeof(T) / 4]; };

// By a select. Behind a branch, the compiler would put off loading the terms, and compute them again later.
template <class Fold> INLINE void merge_if(bool counts, Fold &fold, Fold other) {
    other.merge(fold);
    Words<Fold> words = bit_cast<Words<Fold>>(fold), merged = bit_cast<Words<Fold>>(other);
#pragma unroll
    for (u32 i = 0; i < sizeof fold / 4; i++)
        words.at[i] = counts ? merged.at[i] : words.at[i];
    fold = bit_cast<Fold>(words);
}

// The value of the lane whose number differs from this one's by these bits. The whole warp calls it.
template <class T> INLINE T shuffle_xor(const T &value, u32 bits) {
    Words<T> words = bit_cast<Words<T>>(value);
#pragma unroll
    for (u32 &word : words.at)
        word = __shfl_xor_sync(ALL_LANES, word, bits);
    return bit_cast<T>(words);
}

// Merges the folds of the lanes that differ only in the bits from FIRST up to END, both powers of two, in
// pairs and the lowest bit first. Each of those lanes gets the result. The whole warp calls it.
template <u32 FIRST, u32 END, class Fold> INLINE void fold_lanes(Fold &fold) {
#pragma unroll
    for (u32 bit = FIRST; bit < END; bit *= 2)
        fold.merge(shuffle_xor(fold, bit));
}

// Likewise for the threads of a block of THREADS, all of which call it.
template <u32 THREADS, u32 FIRST, u32 END, class Fold> INLINE void fold_threads(Fold &fold) {
    fold_lanes<FIRST, (END < WARP_LANES ? END : WARP_LANES)>(fold);
    if constexpr (END > WARP_LANES) {
        constexpr u32 WORDS = sizeof fold / 4, AT_ONCE = WORDS < 8 ? WORDS : 8;
        __shared__ u32 passed[AT_ONCE][THREADS];
#pragma unroll 1
        for (u32 bit = FIRST > WARP_LANES ? FIRST : WARP_LANES; bit < END; bit *= 2) {
            Words<Fold> words = bit_cast<Words<Fold>>(fold);
#pragma unroll
            for (u32 first = 0; first < WORDS; first += AT_ONCE) {
#pragma unroll
                for (u32 i = 0; i < AT_ONCE && first + i < WORDS; i++)
                    passed[i][threadIdx.x] = words.at[first + i];
                __syncthreads();
#pragma unroll
                for (u32 i = 0; i < AT_ONCE && first + i < WORDS; i++)
                    words.at[first + i] = passed[i][threadIdx.x ^ bit];
                __syncthreads();
            }
            fold.merge(bit_cast<Fold>(words));
        }
    }
}
