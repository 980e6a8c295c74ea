#include "client/blas/level3/placed.h"

#include "client/blas/runtime/link.h"

int64_t padded_bytes(int64_t elements, jm_type type) {
    return round_up(MAX(1, elements) * type_size(type), LINE_ALIGNMENT);
}

int64_t footprint(const struct matrix *matrix) {
    return line_count(matrix) * padded_bytes(line_length(matrix), matrix->type);
}

struct placed place(jm_buffer *buffer, int64_t offset, struct matrix like) {
    char *base = buffer ? jm_buffer_data(buffer) : NULL;
    like.data = base ? base + offset : NULL;
    like.pitch = padded_bytes(line_length(&like), like.type) / type_size(like.type);
    return (struct placed){buffer, offset, like};
}

struct placed placed_block(struct placed placed, struct range rows, struct range columns) {
    placed.offset += byte_offset(&placed.matrix, rows.start, columns.start);
    placed.matrix = submatrix(placed.matrix, rows, columns);
    return placed;
}

static jm_operand operand(const char *name, struct placed placed) {
    const struct matrix *matrix = &placed.matrix;
    jm_tensor tensor =
        jm_matrix(placed.buffer, (uint64_t)placed.offset, matrix->type, matrix->rows, matrix->columns);
    tensor.strides[0] = matrix->by_rows ? matrix->pitch : 1;
    tensor.strides[1] = matrix->by_rows ? 1 : matrix->pitch;
    return (jm_operand){name, tensor};
}

static jm_scalar scalar(const char *name, double complex value) {
    return (jm_scalar){name, {cimag(value) != 0 ? JM_COMPLEX : JM_REAL, {creal(value)}, cimag(value)}};
}

static jm_ticket submit(int lane, jm_job job) {
    job.struct_size = sizeof job;
    jm_queue *queue = link_queue(lane);
    jm_ticket ticket;
    return queue && link_check(jm_submit(queue, &job, &ticket)) ? ticket : 0;
}

/* Kernels are at their best on a result that is stored by rows. */
static char trans_for_result(struct placed result) {
    return result.matrix.by_rows ? 'N' : 'T';
}

static jm_ticket submit_program(int lane, const char *program, struct placed x, struct placed y) {
    char trans = trans_for_result(y);
    jm_operand operands[] = {operand("x", placed_transformed(x, trans)),
                             operand("y", placed_transformed(y, trans))};
    return submit(lane,
                  (jm_job){.kind = JM_APPLY, .program = program, .operands = operands, .operand_count = 2});
}

jm_ticket submit_copy(int lane, struct placed to, struct placed from) {
    return submit_program(lane, "y = x", from, to);
}

jm_ticket submit_swap(int lane, struct placed x, struct placed y) {
    return submit_program(lane, "t = x; x = y; y = t", x, y);
}

jm_ticket submit_product(int lane, struct placed d, double complex alpha, struct placed a, struct placed b,
                         double complex beta, struct placed c) {
    char trans = trans_for_result(d);
    struct placed left = placed_transformed(trans == 'N' ? a : b, trans);
    struct placed right = placed_transformed(trans == 'N' ? b : a, trans);
    jm_operand operands[] = {operand("a", left), operand("b", right),
                             operand("d", placed_transformed(d, trans)),
                             operand("c", placed_transformed(c, trans))};
    jm_scalar scalars[] = {scalar("alpha", alpha), scalar("beta", beta)};
    return submit(lane, (jm_job){.kind = JM_GEMM,
                                 .operands = operands,
                                 .operand_count = beta == 0 ? 3 : 4,
                                 .scalars = scalars,
                                 .scalar_count = beta == 0 ? 1 : 2,
                                 .conjugate_a = left.matrix.conjugate,
                                 .conjugate_b = right.matrix.conjugate});
}
