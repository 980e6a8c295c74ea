/* Jobs that the contract forbids. */
#include <string.h>

#include "client/selftest/rig.h"

enum { SIDE = 4, SLOT = 256, BUFFER_SIZE = 4 * SLOT, FILLER = 0x3c };

/* A square matrix in one of the buffer's slots. */
struct square {
    const char *name;
    jm_type type;
    int offset, row_stride;
};

#define F32(name, slot) \
    { name, JM_F32, (slot)*SLOT, SIDE }
#define C64(name, slot) \
    { name, JM_C64, (slot)*SLOT, SIDE }
#define ON_COMPLEX(program, symbol) \
    { JM_APPLY, program, {C64("y", 0), C64("x", 1)}, "'" symbol "' is not defined for complex", 0 }

static const struct refusal {
    jm_job_kind kind;
    const char *program;
    struct square operands[3];
    const char *cause; /* a part of the sentence */
    uint32_t tile;
} refusals[] = {
    ON_COMPLEX("y = x < 1", "<"),
    ON_COMPLEX("y = x >= 1", ">="),
    ON_COMPLEX("y = x % 2", "%"),
    ON_COMPLEX("y = x & 1", "&"),
    ON_COMPLEX("y = x << 1", "<<"),
    ON_COMPLEX("y = ~x", "~"),
    ON_COMPLEX("y = !x", "!"),
    ON_COMPLEX("y = x || 1", "||"),
    ON_COMPLEX("y = max(x, 0)", "max"),
    {JM_APPLY, "y = x", {F32("y", 0), C64("x", 1)}, "complex value cannot be stored to 'y'", 0},
    {JM_APPLY, "y = 1", {F32("y", 0), F32("x", 1)}, "'x' is given but never used", 0},
    {JM_APPLY, "y = z", {F32("y", 0)}, "unknown name 'z'\n  y = z\n      ^", 0},
    {JM_APPLY, "t = 1; y = 2", {F32("y", 0)}, "never read", 0},
    {JM_APPLY, "y = 1", {{"y", JM_F32, 0, 0}}, "overlaps itself", 0},
    {JM_APPLY, "y = x", {F32("y", 0), {"x", JM_F32, 4, SIDE}}, "overlaps operand 'x'", 0},
    {JM_APPLY, "y = 1", {{"y", JM_F32, BUFFER_SIZE - 60, SIDE}}, "outside its buffer", 0},
    {JM_APPLY, "y = 1", {{"y", JM_F32, 0, -SIDE}}, "outside its buffer", 0},
    {JM_APPLY, "y = 1", {{"y", JM_F32, 2, SIDE}}, "not a multiple", 0},
    {JM_GEMM, NULL, {F32("a", 0), F32("b", 1), F32("d", 0)}, "overlaps operand 'a'", 0},
    {JM_GEMM, NULL, {F32("a", 0), C64("b", 1), C64("d", 2)}, "cannot be multiplied", 0},
    {JM_GEMM, "d = 1", {F32("a", 0), F32("b", 1), F32("d", 2)}, "must use acc", 0},
    {JM_GEMM, NULL, {F32("a", 0), F32("b", 1), F32("d", 2)}, "no 999x999x999 tile", 999},
};

const int refusal_count = COUNT_OF(refusals);

static jm_status expect_refusal(struct rig *rig, const struct refusal *refusal, jm_buffer *buffer,
                                struct failure *failure) {
    jm_operand operands[COUNT_OF(refusal->operands)];
    jm_job job = {sizeof job, refusal->kind, .program = refusal->program, .operands = operands};
    job.tile_m = job.tile_n = job.tile_k = refusal->tile;
    for (int i = 0; i < COUNT_OF(operands) && refusal->operands[i].name; i++, job.operand_count++) {
        const struct square *square = &refusal->operands[i];
        operands[i] = (jm_operand){square->name, jm_matrix(buffer, square->offset, square->type, SIDE, SIDE)};
        operands[i].tensor.strides[0] = square->row_stride;
    }
    char untouched[BUFFER_SIZE];
    memset(untouched, FILLER, sizeof untouched);
    memcpy(jm_buffer_data(buffer), untouched, sizeof untouched);
    jm_ticket ticket = 0;
    jm_status status = jm_submit(rig->queue, &job, &ticket);
    /* A job that is sent to a silent daemon gets a ticket. */
    if (status == JM_PENDING || (!status && jm_wait(rig->queue, ticket, -1, NULL) == JM_PENDING))
        return rig_result(JM_PENDING, "a forbidden job", failure);
    if (status != (refusal->tile ? JM_ERROR_UNSUPPORTED : JM_ERROR_INVALID) ||
        !strstr(jm_error(), refusal->cause))
        return FAIL(failure, JM_ERROR_SYSTEM, "expected a refusal that says \"%s\", but got %s: %s",
                    refusal->cause, status_name(status), status ? jm_error() : "it was accepted");
    if (memcmp(jm_buffer_data(buffer), untouched, sizeof untouched) != 0)
        return FAIL(failure, JM_ERROR_SYSTEM, "the job refused with \"%s\" changed memory", refusal->cause);
    return JM_OK;
}

jm_status rig_refusal(struct rig *rig, int index, struct failure *failure) {
    jm_buffer *buffer = NULL;
    jm_status status =
        rig_result(jm_buffer_host(rig->connection, BUFFER_SIZE, &buffer), "making a buffer", failure);
    if (status)
        return status;
    status = expect_refusal(rig, &refusals[index], buffer, failure);
    jm_buffer_free(buffer);
    return status;
}
