// Finding, loading and storing an operand's elements. A run is W neighbours in one row: it moves in accesses
// of up to 16 bytes where it is whole, contiguous and aligned, and element by element elsewhere.
#pragma once

#include "kernels/cuda/abi/job.h"
#include "kernels/cuda/device/element.cuh"

// In elements, from view.data to the matrix with this flattened batch index.
INLINE s64 batch_offset(const device_job &job, const view &operand, s64 batch) {
    s64 offset = 0;
#pragma unroll 1
    for (int i = job.batch_rank - 1; i > 0; i--) {
        s64 outer = batch / job.batch_sizes[i];
        offset += (batch - outer * job.batch_sizes[i]) * operand.batch_strides[i];
        batch = outer;
    }
    return offset + batch * operand.batch_strides[0];
}

// In elements, within one matrix.
INLINE s64 element_offset(const view &operand, s64 row, s64 col) {
    return (row >> operand.pack_shift) * operand.row_stride + col * operand.col_stride +
           (int(row) & ((1 << operand.pack_shift) - 1));
}

template <class T, int W> struct alignas(sizeof(T) * W < 16 ? sizeof(T) * W : 16) Run { T at[W]; };

template <bool IS_FIRST, class First, class Second> struct Either { using Type = First; };
template <class First, class Second> struct Either<false, First, Second> { using Type = Second; };

// The widest integer access that a run allows.
template <int BYTES> struct Word { using Type = uint4; };
template <> struct Word<8> { using Type = u64; };
template <> struct Word<4> { using Type = u32; };
template <> struct Word<2> { using Type = u16; };
template <> struct Word<1> { using Type = u8; };
template <class T, int W> using WordOf = typename Word<alignof(Run<T, W>)>::Type;
template <class T, int W> constexpr int WORDS_IN = sizeof(Run<T, W>) / sizeof(WordOf<T, W>);

template <int W, class T> INLINE bool is_wide(const T *first, s64 stride, int count) {
    return count == W && stride == 1 && u64(first) % alignof(Run<T, W>) == 0;
}

template <int W, class T> INLINE Run<T, W> load_wide(const T *first) {
    WordOf<T, W> words[WORDS_IN<T, W>];
#pragma unroll
    for (int i = 0; i < WORDS_IN<T, W>; i++)
        words[i] = reinterpret_cast<const WordOf<T, W> *>(first)[i];
    return bit_cast<Run<T, W>>(words);
}

template <int W, class T> INLINE void store_wide(T *first, const Run<T, W> &run) {
    WordOf<T, W> words[WORDS_IN<T, W>];
    memcpy(words, &run, sizeof run);
#pragma unroll
    for (int i = 0; i < WORDS_IN<T, W>; i++)
        reinterpret_cast<WordOf<T, W> *>(first)[i] = words[i];
}

// Elements past `count` are zero.
template <int W, class T> INLINE Run<T, W> load_run(const T *first, s64 stride, int count) {
    Run<T, W> run;
    if (is_wide<W>(first, stride, count)) {
        run = load_wide<W>(first);
    } else {
#pragma unroll
        for (int i = 0; i < W; i++)
            run.at[i] = i < count ? first[i * stride] : T{};
    }
    return run;
}

// Where a run of an operand lies.
struct Spot {
    char *data;
    int type;
    s64 offset, stride;

    INLINE s64 offset_of(int i) const {
        return offset + i * stride;
    }
    template <class T, int W> INLINE Run<T, W> load(int count) const {
        return load_run<W>(reinterpret_cast<const T *>(data) + offset, stride, count);
    }
    template <class T, int W> INLINE void store(int count, const Run<T, W> &run) const {
        T *first = reinterpret_cast<T *>(data) + offset;
        if (is_wide<W>(first, stride, count))
            return store_wide(first, run);
#pragma unroll
        for (int i = 0; i < W; i++)
            if (i < count)
                first[i * stride] = run.at[i];
    }
};

// Moves every element one place down, so that a rolled loop needs no run-time index into registers.
template <class T, int W> INLINE void shift_in(Run<T, W> &run, T last) {
#pragma unroll
    for (int i = 1; i < W; i++)
        run.at[i - 1] = run.at[i];
    run.at[W - 1] = last;
}

template <class To, class From, int W> INLINE Run<To, W> convert_run(const Run<From, W> &from) {
    Run<To, W> to;
#pragma unroll
    for (int i = 0; i < W; i++)
        to.at[i] = convert<To>(from.at[i]);
    return to;
}

// One element whose type is known only at run time, and widens to T.
template <class T> INLINE T load_any(const char *data, int type, s64 offset) {
#define LOAD_CASE(ID, Stored, ...)                                                           \
    if constexpr (IS_INTEGER<T> ? IS_INTEGER<Stored> : IS_COMPLEX<T> || !IS_COMPLEX<Stored>) \
        if (type == JM_##ID) {                                                               \
            Stored value = reinterpret_cast<const Stored *>(data)[offset];                   \
            if constexpr (IS_INTEGER<T>)                                                     \
                return T(value);                                                             \
            else                                                                             \
                return convert<T>(value);                                                    \
        }
    ALL_TYPES(LOAD_CASE)
#undef LOAD_CASE
    return T{};
}

template <class T> INLINE void store_any(char *data, int type, s64 offset, T value) {
#define STORE_CASE(ID, Stored, ...)                     \
    if constexpr (IS_COMPLEX<Stored> || !IS_COMPLEX<T>) \
        if (type == JM_##ID)                            \
            reinterpret_cast<Stored *>(data)[offset] = convert<Stored>(value);
    ALL_TYPES(STORE_CASE)
#undef STORE_CASE
}
