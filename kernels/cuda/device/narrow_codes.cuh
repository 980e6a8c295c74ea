// Turns stored elements into the bf16 or f16 pairs that the tensor cores take, with no rounding. What one
// such number cannot hold becomes the sum of two or three *pieces*.
#pragma once

#include "kernels/cuda/abi/tiling.h"
#include "kernels/cuda/device/view.cuh"

// Eight codes fill a word, the first in its low bits.
struct s4 {};
struct u4 {};
template <> constexpr int TYPE_CODE<s4> = JM_S4;
template <> constexpr int TYPE_CODE<u4> = JM_U4;

template <class X> constexpr int BITS = IS_SAME<X, s4> || IS_SAME<X, u4> ? 4 : 8 * sizeof(X);
template <class X> constexpr bool IS_CODE = BITS<X> == 4 || IS_INTEGER<X>;

// The bit whose flipping makes a code unsigned.
template <class X> constexpr u32 SIGN_BIT = IS_SAME<X, s4> ? 8 : IS_SAME<X, s8> ? 128 : 0;

// What the tensor cores multiply, for factors of these types.
template <class A, class B>
using Multiplied = typename Either<(IS_SAME<A, f16> || BITS<A> == 8) && BITS<B> <= 8, f16, bf16>::Type;
template <class T> constexpr int OPERATION_OF = IS_SAME<T, f16> ? OPERATION_F16 : OPERATION_BF16;

template <class X, class T>
constexpr int PIECES = IS_SAME<X, f32>                   ? 3
                       : BITS<X> == 16 && !IS_SAME<X, T> ? 2
                                                         : 1;

constexpr u32 BOTH = 0x10001; // halves of a pair

template <class T> struct Half {
    static constexpr int MANTISSA = IS_SAME<T, f16> ? 10 : 7, BIAS = IS_SAME<T, f16> ? 15 : 127;
    static constexpr u32 EXPONENT = 0x7fff >> MANTISSA << MANTISSA;

    template <int POWER> static constexpr u32 TWO_TO = (BIAS + POWER) << MANTISSA;

    static INLINE u32 multiply_add(u32 x, u32 y, u32 z) {
        if constexpr (IS_SAME<T, f16>)
            asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
        else
            asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
        return x;
    }
    static INLINE u32 add(u32 x, u32 y) {
        return multiply_add(x, TWO_TO<0> * BOTH, y);
    }

    // Infinities and NaNs become zeros.
    static INLINE u32 finite(u32 pair) {
        u32 overflows = (pair & EXPONENT * BOTH) + (BOTH << MANTISSA) & 0x8000 * BOTH;
        return pair & ~((overflows >> 15) * 0xffff);
    }
};

// (x & mask) ^ flips, in each half. The compiler would spend an instruction on each constant.
INLINE u32 mask_and_flip(u32 x, u32 mask, u32 flips) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask * BOTH), "r"(flips * BOTH));
    return x;
}

// Codes of up to 8 bits, which lie in the low bits of a word's halves, with anything above them.
template <class X, class T> struct Codes {
    using H = Half<T>;

    // A code's bits are a subnormal number as they lie, even those of a whole byte. The greatest power of two
    // leaves it 2^LOSS times too small, so the finished sums are multiplied by that.
    static constexpr int LOSS = IS_CODE<X> ? H::MANTISSA - 1 : 0;
    static constexpr u32 UNIT = H::template TWO_TO<-LOSS> * BOTH, NEGATIVE = 0x8000 * BOTH;

    // What decode() adds for a zero point, which is given as an unsigned code.
    static INLINE u32 bias_of(u32 zero) {
        return H::multiply_add(zero * BOTH, NEGATIVE | H::template TWO_TO<H::BIAS> * BOTH, NEGATIVE);
    }

    // The codes are unsigned, start at bit SHIFT, and have only zeros round them.
    template <bool HAS_BIAS, int SHIFT = 0> static INLINE u32 decode_bare(u32 codes, u32 bias) {
        return H::multiply_add(codes, H::template TWO_TO<H::BIAS - SHIFT> * BOTH,
                               HAS_BIAS ? bias : NEGATIVE | H::template TWO_TO<BITS<X> - 1 - LOSS> * BOTH);
    }

    template <bool HAS_BIAS, int SHIFT = 0> static INLINE u32 decode(u32 codes, u32 bias) {
        if constexpr (IS_CODE<X>)
            return decode_bare<HAS_BIAS, SHIFT>(
                mask_and_flip(codes, (1 << BITS<X>)-1 << SHIFT, SIGN_BIT<X> << SHIFT), bias);
        else
            return decode_floats(codes);
    }

    template <int COUNT> static INLINE void restore(f32 (&sums)[COUNT]) {
#pragma unroll
        for (f32 &sum : sums)
            sum *= 1 << LOSS;
    }

    // The bits move to their places, and a product mends the exponent, of subnormals too.
    static INLINE u32 decode_floats(u32 codes) {
        constexpr bool IS_E4M3 = IS_SAME<X, e4m3>;
        constexpr u32 SHIFT = H::MANTISSA - (IS_E4M3 ? 3 : 2), LAST_FINITE = IS_E4M3 ? 0x7e : 0x7b;
        constexpr u32 MISSING_EXPONENT = H::EXPONENT & ~(0x7f << SHIFT);
        u32 magnitudes = codes & 0x7f * BOTH;
        u32 specials = magnitudes + (0x7f - LAST_FINITE) * BOTH & 0x80 * BOTH;
        u32 pair = (magnitudes << SHIFT) + specials * (MISSING_EXPONENT >> 7) | codes << 8 & 0x8000 * BOTH;
        return H::multiply_add(pair, H::template TWO_TO<H::BIAS - (IS_E4M3 ? 7 : 15)> * BOTH, 0x8000 * BOTH);
    }
};

// A lane's eight neighbours along K. Any order will do if a and b agree. APART pairs element i with i + 4,
// which is how 4-bit codes come most cheaply. Without KEEPS_INFINITIES, one may give NaN.
template <class X, class T, bool APART, bool KEEPS_INFINITIES> struct Eight {
    static constexpr int COUNT = PIECES<X, T>, WORDS = BITS<X> / 4;

    static_assert(!APART || !IS_INTEGER<X>, "bytes of codes are paired in order");

    u32 pairs[COUNT][4];

    template <bool HAS_BIAS = false> INLINE void decode(const Run<u32, WORDS> &words, u32 bias = 0) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int first = APART ? i : 2 * i, second = APART ? i + 4 : 2 * i + 1;
            if constexpr (BITS<X> == 4)
                pairs[0][i] = i % 2
                                  ? Codes<X, T>::template decode<HAS_BIAS, 4>(words.at[0] >> i / 2 * 8, bias)
                                  : Codes<X, T>::template decode<HAS_BIAS>(words.at[0] >> i / 2 * 8, bias);
            else if constexpr (IS_CODE<X>)
                pairs[0][i] = Codes<X, T>::template decode_bare<HAS_BIAS>(
                    __byte_perm(words.at[i / 2] ^ SIGN_BIT<X> * 0x1010101, 0, i % 2 ? 0x4342 : 0x4140), bias);
            else if constexpr (BITS<X> == 8)
                pairs[0][i] = Codes<X, T>::template decode<HAS_BIAS>(
                    __byte_perm(words.at[0], words.at[1], first | second << 8), bias);
            else if constexpr (COUNT == 1)
                pairs[0][i] =
                    APART ? __byte_perm(words.at[first / 2], words.at[second / 2], i % 2 ? 0x7632 : 0x5410)
                          : words.at[i];
            else
                split(i, widen(bit_cast<Run<X, 8>>(words).at[first]),
                      widen(bit_cast<Run<X, 8>>(words).at[second]));
        }
    }

    // Each piece is the top 16 bits of what is left.
    INLINE void split(int i, f32 first, f32 second) {
        if constexpr (KEEPS_INFINITIES) { // so that a NaN's top bits are a NaN
            first += 0;
            second += 0;
        }
#pragma unroll
        for (int piece = 0; piece < COUNT; piece++) {
            pairs[piece][i] = __byte_perm(bit_cast<u32>(first), bit_cast<u32>(second), 0x7632);
            first -= bit_cast<f32>(bit_cast<u32>(first) & 0xffff0000);
            second -= bit_cast<f32>(bit_cast<u32>(second) & 0xffff0000);
        }
    }

    // An infinity may meet only the other factor's first piece, since a later one can be zero.
    INLINE u32 pair(int i, int piece, int other_piece) const {
        bool is_finite = KEEPS_INFINITIES && (piece > 0 || other_piece > 0);
        return is_finite ? Half<T>::finite(pairs[piece][i]) : pairs[piece][i];
    }
};
