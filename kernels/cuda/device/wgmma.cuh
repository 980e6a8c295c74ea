// The wgmma instruction, for every width and operation: 64 x N sums from 32 bytes of K.
#pragma once

#include "kernels/cuda/abi/tiling.h"
#include "kernels/cuda/device/element.cuh"

constexpr int TOOLKIT = __CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10;

// The first wgmma overwrites the sums, but older compilers serialise every wgmma if they are unset.
constexpr bool NEEDS_SET_SUMS = TOOLKIT < 12090;

// Inline assembly has no arrays, so these spell out the N / 2 registers. They start at %3 in every width
// because the descriptors and the flag are listed first, as outputs.
// clang-format off
#define PLACES_16 "%3,%4,%5,%6,%7,%8,%9,%10"
#define PLACES_32 PLACES_16 \
    ",%11,%12,%13,%14,%15,%16,%17,%18"
#define PLACES_64 PLACES_32 \
    ",%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define PLACES_128 PLACES_64 \
    ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50" \
    ",%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define PLACES_192 PLACES_128 \
    ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82" \
    ",%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define PLACES_256 PLACES_192 \
    ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114" \
    ",%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"

#define SUMS_16(kind, i) kind(sums[i]), kind(sums[i + 1]), kind(sums[i + 2]), kind(sums[i + 3]), \
    kind(sums[i + 4]), kind(sums[i + 5]), kind(sums[i + 6]), kind(sums[i + 7])
#define SUMS_32(kind, i) SUMS_16(kind, i), SUMS_16(kind, i + 8)
#define SUMS_64(kind, i) SUMS_32(kind, i), SUMS_32(kind, i + 16)
#define SUMS_128(kind, i) SUMS_64(kind, i), SUMS_64(kind, i + 32)
#define SUMS_192(kind, i) SUMS_128(kind, i), SUMS_64(kind, i + 64)
#define SUMS_256(kind, i) SUMS_128(kind, i), SUMS_128(kind, i + 64)

#define WGMMA(n, operation, kind, types, options)                                                   \
    if constexpr (N == n && OPERATION == (operation))                                               \
        asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %2, 0;"                                  \
                     "wgmma.mma_async.sync.aligned.m64n" #n types " {" PLACES_##n "}, %0, %1, adds" \
                     options "; }" : "+l"(a), "+l"(b), "+r"(adds), SUMS_##n(kind, 0));

#define WGMMA_LAYOUTS(n, operation, types)                     \
    WGMMA(n, operation, "+f", types, ", 1, 1, 0, 0")           \
    WGMMA(n, operation + FLAG_B, "+f", types, ", 1, 1, 0, 1")  \
    WGMMA(n, operation + FLAG_A, "+f", types, ", 1, 1, 1, 0")  \
    WGMMA(n, operation + FLAG_A + FLAG_B, "+f", types, ", 1, 1, 1, 1")

#define WGMMA_PAIRS(n, operation, kind, sum, plain, flagged, options)  \
    WGMMA(n, operation, kind, sum plain plain, options)                \
    WGMMA(n, operation + FLAG_B, kind, sum plain flagged, options)     \
    WGMMA(n, operation + FLAG_A, kind, sum flagged plain, options)     \
    WGMMA(n, operation + FLAG_A + FLAG_B, kind, sum flagged flagged, options)

#define WGMMA_16_BITS(n)                                  \
    WGMMA_LAYOUTS(n, OPERATION_BF16, "k16.f32.bf16.bf16") \
    WGMMA_LAYOUTS(n, OPERATION_F16, "k16.f32.f16.f16")    \
    WGMMA(n, OPERATION_TF32, "+f", "k8.f32.tf32.tf32", ", 1, 1")

#define WGMMA_8_BITS(n)                                                        \
    WGMMA_PAIRS(n, OPERATION_FP8, "+f", "k32.f32", ".e4m3", ".e5m2", ", 1, 1") \
    WGMMA_PAIRS(n, OPERATION_INT8, "+r", "k32.s32", ".s8", ".u8", "")

// Starts sums = a*b, or sums += a*b if `adds`.
template <int N, int OPERATION, class T> INLINE void wgmma(T *sums, u64 a, u64 b, u32 adds) {
    WGMMA_16_BITS(16) WGMMA_16_BITS(32) WGMMA_16_BITS(64) WGMMA_16_BITS(128) WGMMA_16_BITS(192)
    WGMMA_16_BITS(256) WGMMA_8_BITS(64) WGMMA_8_BITS(128) WGMMA_8_BITS(256)
}

#define WGMMA_FROM_REGISTERS(n, operation, types, places, transposed)                                  \
    if constexpr (N == n && OPERATION == (operation))                                                  \
        asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %1, 0;"                                     \
                     "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32" types " {" PLACES_##n "}, {"     \
                     places "}, %0, adds, 1, 1, " transposed "; }"                                     \
                     : "+l"(b), "+r"(adds), "=r"(unused), SUMS_##n("+f", 0)                            \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(TRANSPOSED)));

// Likewise with 16-bit factors: a as mma.sync takes it, and b transposed or not.
template <int N, int OPERATION, bool TRANSPOSED = true>
INLINE void wgmma_from_registers(f32 *sums, const u32 (&a)[4], u64 b, u32 adds = 1) {
    u32 unused;
    WGMMA_FROM_REGISTERS(64, OPERATION_BF16, ".bf16.bf16", "%35,%36,%37,%38", "%39")
    WGMMA_FROM_REGISTERS(64, OPERATION_F16, ".f16.f16", "%35,%36,%37,%38", "%39")
    WGMMA_FROM_REGISTERS(128, OPERATION_BF16, ".bf16.bf16", "%67,%68,%69,%70", "%71")
    WGMMA_FROM_REGISTERS(128, OPERATION_F16, ".f16.f16", "%67,%68,%69,%70", "%71")
    WGMMA_FROM_REGISTERS(256, OPERATION_BF16, ".bf16.bf16", "%131,%132,%133,%134", "%135")
} // clang-format on

INLINE void wgmma_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of the sums across the wait that completes them.
template <class T, int COUNT> INLINE void pin(T (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if constexpr (IS_INTEGER<T>)
            asm volatile("" : "+r"(sums[i])::"memory");
        else
            asm volatile("" : "+f"(sums[i])::"memory");
    }
}

// A shared address as descriptors hold it.
INLINE u32 place_of(u32 address) {
    return (address & 0x3ffff) / 16;
}

// Describes a fragment (of 32 bytes of K) of a swizzled tile of EXTENT rows or columns, at `place`. A
// transposed tile is boxes of up to 64 16-bit elements a line, each with a line for every one of DEPTH values
// of K.
template <bool TRANSPOSED, int EXTENT, int DEPTH = 64> INLINE u64 describe(u32 place, u32 fragment) {
    constexpr u64 LINE = TRANSPOSED && EXTENT < 64 ? EXTENT * 2 : K_BLOCK_BYTES;
    constexpr u64 SWIZZLE = LINE == 128 ? 1 : LINE == 64 ? 2 : 3;
    constexpr u64 NEXT_BOX = TRANSPOSED ? DEPTH * LINE : 16, NEXT_EIGHT_LINES = 8 * LINE;
    constexpr u32 NEXT_FRAGMENT = TRANSPOSED ? 16 * LINE : 32;
    u32 low = place + fragment * (NEXT_FRAGMENT / 16) + u32(NEXT_BOX / 16 << 16);
    return low | NEXT_EIGHT_LINES / 16 << 32 | SWIZZLE << 62;
}
