/* From a caller's numbers to the values that nodes hold. */
#include <math.h>

#include "kernels/expr/ir.h"

union ir_value value_of_number(jm_type type, const jm_number *number) {
    union ir_value value = {0};
    if (type == JM_F32)
        value.f32 = (float)number_value(*number);
    else if (type == JM_F64)
        value.f64 = number_real(number);
    else if (type_size(type) == 4)
        value.u32 = (uint32_t)number->as.unsigned_integer;
    else
        value.u64 = number->as.unsigned_integer;
    return value;
}

float number_rounded_to_odd(const jm_number *number) {
    long double exact = number_value(*number);
    union ir_value nearest = {.f32 = (float)exact};
    if (nearest.f32 == exact || isnan(exact) || (nearest.u32 & 1))
        return nearest.f32;
    return nextafterf(nearest.f32, exact < nearest.f32 ? -INFINITY : INFINITY);
}

union ir_value ir_scalar_value(const struct ir_node *node, const jm_number *scalars) {
    jm_number number = scalars[node->index];
    if (node->part)
        number = (jm_number){.kind = JM_REAL, .as.real = number_imag(&number)};
    if (node->value.u32 == IR_SCALAR_TO_ODD) {
        union ir_value value = {0};
        value.f32 = number_rounded_to_odd(&number);
        return value;
    }
    return value_of_number(node->type, &number);
}
