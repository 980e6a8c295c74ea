/* Any text, with any types for the names that it uses, compiles and lowers or is refused with a reason. */
#include "kernels/expr/expr.h"
#include "tests/fuzz/fuzz.h"

static const char operand_names[][2] = {"x", "y", "z"};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    uint64_t types = take(&input, 4);
    char *text = strndup(input.size ? (const char *)input.data : "", input.size);
    REQUIRE(text);

    struct expr_operand operands[3];
    struct expr_scalar scalar = {"s", types % (NUMBER_COMPLEX + 1)};
    static const jm_type sums[] = {JM_F32, JM_F64, JM_S32, JM_S64, JM_U64, JM_C64, JM_C128};
    struct expr_source source = {.text = text,
                                 .operands = operands,
                                 .scalars = &scalar,
                                 .scalar_count = mentions(text, 's'),
                                 .acc = strstr(text, "acc") ? sums[types % 7] : JM_TYPE_NONE,
                                 .acc_is_zero = types % 11 == 0};
    source.acc_may_wrap = source.acc == JM_S32 && types % 13 < 6;
    for (int i = 0; i < 3; i++)
        if (mentions(text, *operand_names[i]))
            operands[source.operand_count++] =
                (struct expr_operand){operand_names[i], (types >> 8 * (i + 1) & UINT8_MAX) % TYPE_END};

    struct ir_program *program, *lowered;
    struct failure failure = {0};
    if (expr_compile(&source, &program, &failure)) {
        REQUIRE(failure.code && *failure.text);
    } else {
        REQUIRE(program->written && (program->written | program->read) >> source.operand_count == 0);
        if (ir_lower(program, &lowered, &failure) == JM_OK) {
            REQUIRE(lowered->written == program->written);
            free(lowered);
        }
        free(program);
    }
    free(text);
    return 0;
}
