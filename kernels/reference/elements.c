#include "kernels/reference/elements.h"

#include <math.h>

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
