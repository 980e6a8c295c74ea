/* The table of element types. It is only macros, so that host and device code read the same rows.
 *
 * A row is X(ID, name, bytes, detail, dtype in .npy, dtype in safetensors), for the type JM_ID. A dtype is ""
 * where the format has none. */
#pragma once

// clang-format off
/* detail: the bits of fraction. */
#define REAL_TYPES(X)                           \
    X(F64,  f64,  8,  52,     "f8",  "F64")     \
    X(F32,  f32,  4,  23,     "f4",  "F32")     \
    X(F16,  f16,  2,  10,     "f2",  "F16")     \
    X(BF16, bf16, 2,  7,      "",    "BF16")    \
    X(E4M3, e4m3, 1,  3,      "",    "F8_E4M3") \
    X(E5M2, e5m2, 1,  2,      "",    "F8_E5M2")

/* detail: whether it has a sign. */
#define INTEGER_TYPES(X)                    \
    X(S8,   s8,   1,  true,   "i1",  "I8")  \
    X(U8,   u8,   1,  false,  "u1",  "U8")  \
    X(S16,  s16,  2,  true,   "i2",  "I16") \
    X(U16,  u16,  2,  false,  "u2",  "U16") \
    X(S32,  s32,  4,  true,   "i4",  "I32") \
    X(U32,  u32,  4,  false,  "u4",  "U32") \
    X(S64,  s64,  8,  true,   "i8",  "I64") \
    X(U64,  u64,  8,  false,  "u8",  "U64")

/* detail: the type of each half. */
#define COMPLEX_TYPES(X)                    \
    X(C32,  c32,  4,  JM_F16, "",    "")    \
    X(C64,  c64,  8,  JM_F32, "c8",  "C64") \
    X(C128, c128, 16, JM_F64, "c16", "")

/* No back end sees a bool: to them it is a u8. */
#define ELEMENT_TYPES(X) REAL_TYPES(X) INTEGER_TYPES(X) COMPLEX_TYPES(X) X(BOOL, bool, 1, 0, "b1", "BOOL")
// clang-format on
