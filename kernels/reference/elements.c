#include "kernels/reference/elements.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A float of 8 or 16 bits. The codes leave out the sign. */
struct format {
    int fraction_bits, bias;
    uint32_t sign, largest, overflow, nan;
};

static const struct format formats[] = {[JM_F16] = {10, 15, 0x8000, 0x7bff, 0x7c00, 0x7e00},
                                        [JM_BF16] = {7, 127, 0x8000, 0x7f7f, 0x7f80, 0x7fc0},
                                        [JM_E4M3] = {3, 7, 0x80, 0x7e, 0x7e, 0x7f},
                                        [JM_E5M2] = {2, 15, 0x80, 0x7b, 0x7c, 0x7e}};

union word {
    uint64_t u64;
    int64_t s64;
    int32_t s32;
    int16_t s16;
    int8_t s8;
    double f64;
    float f32;
};

/* Constant sizes let the compiler turn each copy into one move. */
static void copy_element(void *to, const void *from, int size) {
    if (size == 1)
        memcpy(to, from, 1);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, 8);
}

static double decode(const struct format *format, uint32_t bits) {
    uint32_t code = bits & (format->sign - 1), unit = 1U << format->fraction_bits;
    int exponent = code < unit ? 1 : (int)(code >> format->fraction_bits);
    union word spacing = {(uint64_t)(exponent - format->bias - format->fraction_bits + 1023) << 52};
    double size = (code - (exponent - 1) * unit) * spacing.f64;
    if (code > format->largest)
        size = code == format->overflow ? INFINITY : NAN;
    return copysign(size, bits & format->sign ? -1 : 1);
}

static uint32_t encode(const struct format *format, double value) {
    union word size = {.f64 = fabs(value)};
    uint32_t sign = signbit(value) ? format->sign : 0;
    if (isnan(value))
        return sign | format->nan;
    int exponent = (int)(size.u64 >> 52) - 1023 + format->bias;
    int shift = 52 - format->fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 53)
        return sign;
    uint64_t digits = (size.u64 & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    uint64_t rounded = (digits + (UINT64_C(1) << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift;
    uint64_t code = ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << format->fraction_bits) + rounded;
    return sign | (code > format->largest ? format->overflow : (uint32_t)code);
}

/* Keeps in the last bit that something was lost, so that a later, coarser rounding is the only one. */
static double rounded_to_odd(long double value) {
    union word nearest = {.f64 = (double)value};
    if (nearest.f64 == value || isnan(value) || (nearest.u64 & 1))
        return nearest.f64;
    return nextafter(nearest.f64, value < nearest.f64 ? -INFINITY : INFINITY);
}

static uint64_t saturate(jm_type type, long double value) {
    uint64_t bits = 8 * type_size(type) - !type_is_unsigned(type);
    uint64_t highest = bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX;
    int64_t lowest = type_is_unsigned(type) ? 0 : -(int64_t)highest - 1;
    if (isnan(value))
        return 0;
    if (value >= highest || value <= lowest)
        return value > 0 ? highest : (uint64_t)lowest;
    return value < 0x1p63L ? (uint64_t)llrintl(value) : (uint64_t)value;
}

static void write_part(jm_type type, void *address, long double value) {
    union word word = {0};
    if (type == JM_F64)
        word.f64 = (double)value;
    else if (type == JM_F32)
        word.f32 = (float)value;
    else if (type == JM_BOOL)
        word.u64 = value != 0;
    else
        word.u64 = type_is_real(type) ? encode(&formats[type], rounded_to_odd(value)) : saturate(type, value);
    copy_element(address, &word, type_size(type));
}

static inline jm_number read_part(jm_type type, const void *address) {
    union word word = {0};
    int size = type_size(type);
    copy_element(&word, address, size);
    if (type == JM_BOOL)
        return (jm_number){.kind = JM_UNSIGNED, .as.unsigned_integer = word.u64 != 0};
    if (type_is_unsigned(type))
        return (jm_number){.kind = JM_UNSIGNED, .as.unsigned_integer = word.u64};
    if (type_is_integer(type))
        return (jm_number){.kind = JM_INTEGER,
                           .as.integer = size == 1   ? word.s8
                                         : size == 2 ? word.s16
                                         : size == 4 ? word.s32
                                                     : word.s64};
    double real = type == JM_F64 ? word.f64 : type == JM_F32 ? word.f32 : decode(&formats[type], word.u64);
    return (jm_number){.kind = JM_REAL, .as.real = real};
}

long double number_value(jm_number number) {
    if (number.kind == JM_INTEGER)
        return number.as.integer;
    return number.kind == JM_UNSIGNED ? (long double)number.as.unsigned_integer : number.as.real;
}

long double element_value(jm_type type, const void *address) {
    return number_value(read_part(type, address));
}

long double element_rounded(jm_type type, long double value) {
    if (type == JM_F32 || type == JM_F64)
        return type == JM_F32 ? (float)value : (double)value;
    union word word = {0};
    write_part(type, &word, value);
    return element_value(type, &word);
}

jm_number element_read(jm_type type, const void *address) {
    jm_type part = type_part(type);
    jm_number number = read_part(part, address);
    if (type_is_complex(type)) {
        number.kind = JM_COMPLEX;
        number.imag = read_part(part, (const char *)address + type_size(part)).as.real;
    }
    return number;
}

void element_write(jm_type type, void *address, jm_number value) {
    jm_type part = type_part(type);
    write_part(part, address, number_value(value));
    if (type_is_complex(type))
        write_part(part, (char *)address + type_size(part), number_imag(&value));
}

void elements_convert(jm_type to_type, void *to, jm_type from_type, const void *from, uint64_t count) {
    for (uint64_t i = 0; i < count; i++)
        element_write(to_type, (char *)to + i * type_size(to_type),
                      element_read(from_type, (const char *)from + i * type_size(from_type)));
}

enum { DRAWS = 1 << 16 };

/* The element for 16 random bits. */
static uint16_t narrow_element(jm_type type, uint16_t draw) {
    return encode(&formats[type], (draw - (DRAWS - 1) / 2.0) * 2 / DRAWS);
}

static void random_narrow_floats(jm_type type, char *data, uint64_t count, uint64_t seed) {
    uint16_t *table = count > DRAWS ? malloc(DRAWS * sizeof *table) : NULL; /* only a speed-up */
    for (int draw = 0; table && draw < DRAWS; draw++)
        table[draw] = narrow_element(type, draw);
    int size = type_size(type);
    uint64_t bits = 0;
    for (uint64_t i = 0; i < count; i++, bits >>= 16) {
        if (i % 4 == 0)
            bits = random_bits(seed, i / 4);
        uint64_t element = table ? table[bits % DRAWS] : narrow_element(type, bits % DRAWS);
        copy_element(data + i * size, &element, size);
    }
    free(table);
}

static void random_wide_floats(jm_type type, char *data, uint64_t count, uint64_t seed) {
    uint64_t bits = 0;
    for (uint64_t i = 0; type == JM_F32 && i < count; i++, bits >>= 32) {
        if (i % 2 == 0)
            bits = random_bits(seed, i / 2);
        float element = (float)(int32_t)bits * 0x1p-31F;
        memcpy(data + i * sizeof element, &element, sizeof element);
    }
    for (uint64_t i = 0; type == JM_F64 && i < count; i++) {
        double element = (double)(int64_t)random_bits(seed, i) * 0x1p-63;
        memcpy(data + i * sizeof element, &element, sizeof element);
    }
}

static void random_integers(jm_type type, char *data, uint64_t count, uint64_t seed) {
    int size = type_size(type);
    uint64_t bits = 0, i = 0;
    for (; size == 1 && i + 8 <= count; i += 8) {
        bits = random_bits(seed, i / 8);
        memcpy(data + i, &bits, sizeof bits);
    }
    for (; i < count; i++, bits >>= 8) {
        if (i % 8 == 0)
            bits = random_bits(seed, i / 8);
        int64_t element =
            type_is_unsigned(type) ? (int64_t)(bits & 0xff) : (int64_t)((bits & 0xff) ^ 0x80) - 0x80;
        copy_element(data + i * size, &element, size);
    }
}

static void random_truths(char *data, uint64_t count, uint64_t seed) {
    random_integers(JM_U8, data, count, seed);
    for (uint64_t i = 0; i < count; i++)
        data[i] &= 1;
}

void elements_random(jm_type type, void *data, uint64_t count, uint64_t seed) {
    jm_type part = type_part(type);
    count *= type_is_complex(type) ? 2 : 1;
    if (part == JM_BOOL)
        random_truths(data, count, seed);
    else if (type_is_integer(part))
        random_integers(part, data, count, seed);
    else if (type_size(part) >= 4)
        random_wide_floats(part, data, count, seed);
    else
        random_narrow_floats(part, data, count, seed);
}
