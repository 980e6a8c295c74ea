#include "kernels/expr/values.h"

static const struct {
    jm_type held_as, alone; /* `alone`: its type as a new output */
    uint32_t fits;
} classes[] = {[NUMBER_NATURAL] = {JM_S64, JM_S32, FITS_ALL}, [NUMBER_NEGATIVE] = {JM_S64, JM_S32, FITS_S32},
               [NUMBER_U32] = {JM_S64, JM_S64, FITS_U32},     [NUMBER_U63] = {JM_S64, JM_S64, FITS_U63},
               [NUMBER_S64] = {JM_S64, JM_S64, FITS_S64},     [NUMBER_U64] = {JM_U64, JM_U64, FITS_U64},
               [NUMBER_REAL] = {JM_F64, JM_F64, 0},           [NUMBER_COMPLEX] = {JM_C128, JM_C128, 0}};

jm_type widened(jm_type element) {
    if (type_size(type_part(element)) >= 4)
        return element;
    return type_is_real(element) ? JM_F32 : type_is_complex(element) ? JM_C64 : JM_S32;
}

static uint32_t fits_of(jm_type element) {
    if (!type_is_integer(element))
        return element == JM_BOOL ? FITS_ALL : 0;
    if (type_size(element) == 8)
        return type_is_unsigned(element) ? FITS_U64 : FITS_S64;
    return !type_is_unsigned(element) ? FITS_S32 : type_size(element) == 4 ? FITS_U32 : FITS_ALL;
}

struct value strong_value(node_id node, jm_type element) {
    int unsigned_size = type_is_unsigned(element) && type_size(element) < 4 ? type_size(element) : 0;
    return (struct value){
        .node = node, .unsigned_size = unsigned_size, .element = element, .fits = fits_of(element)};
}

static struct value weak_value(node_id node, enum number_class class) {
    return (struct value){node, true, 0, classes[class].alone, classes[class].fits};
}

struct value literal_value(struct compiler *compiler, jm_number number) {
    struct builder *builder = &compiler->builder;
    enum number_class class = number_class_of(&number);
    node_id node = build_constant(builder, type_part(classes[class].held_as), number);
    if (class == NUMBER_COMPLEX)
        node = build_op(builder, IR_COMPLEX, JM_C128, node, build_real(builder, JM_F64, number.imag), 0);
    return weak_value(node, class);
}

struct value integer_literal(struct compiler *compiler, __int128 value) {
    if (value < INT64_MIN || value > UINT64_MAX)
        lexer_fail(&compiler->lexer, compiler->subject.text, "this integer result does not fit in 64 bits");
    jm_number number = {.kind = value < 0 ? JM_INTEGER : JM_UNSIGNED, .as.unsigned_integer = (uint64_t)value};
    return literal_value(compiler, number);
}

struct value scalar_value(struct compiler *compiler, int index, enum number_class class) {
    struct ir_node node = {.op = IR_SCALAR, .type = classes[class].held_as, .index = index};
    return weak_value(build(&compiler->builder, node), class);
}
