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

jm_ticket submit_copy(int lane, struct placed to, struct placed from) {
    char trans = trans_for_result(to);
    jm_operand operands[] = {operand("x", placed_transformed(from, trans)),
                             operand("y", placed_transformed(to, trans))};
    return submit(lane,
                  (jm_job){.kind = JM_APPLY, .program = "y = x", .operands = operands, .operand_count = 2});
}

#define SWAP(i) "t" #i " = x" #i "; x" #i " = y" #i "; y" #i " = t" #i "\n"

jm_ticket submit_swaps(int lane, struct placed x, const int64_t *rows, int pairs) {
    static const char *const names[2 * SWAPS_AT_ONCE] = {"x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3",
                                                         "x4", "y4", "x5", "y5", "x6", "y6", "x7", "y7"};
    const char *program =
        pairs == 1 ? SWAP(0) : SWAP(0) SWAP(1) SWAP(2) SWAP(3) SWAP(4) SWAP(5) SWAP(6) SWAP(7);
    jm_operand operands[2 * SWAPS_AT_ONCE];
    size_t count = 2 * (size_t)pairs;
    for (size_t i = 0; i < count; i++)
        operands[i] = operand(names[i], placed_rows(x, (struct range){rows[i], 1}));
    return submit(
        lane, (jm_job){.kind = JM_APPLY, .program = program, .operands = operands, .operand_count = count});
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
