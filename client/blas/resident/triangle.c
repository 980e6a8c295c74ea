#include "client/blas/resident/triangle.h"

#include "client/blas/resident/blocks.h"

/* Substitution does `first` before `second`. */
struct halves {
    struct range first, second;
};

static struct halves halves_of(const struct triangle *t) {
    int64_t order = t->host.matrix.rows, middle = order > BLOCK ? round_up(order / 2, BLOCK) : order / 2;
    struct range top = range_of(0, middle), bottom = range_of(middle, order);
    return t->host.part == PART_LOWER ? (struct halves){top, bottom} : (struct halves){bottom, top};
}

static struct triangle on_diagonal(struct triangle t, struct range range) {
    t.host.matrix = submatrix(t.host.matrix, range, range);
    t.device = placed_block(t.device, range, range);
    return t;
}

/* `like` tells whether they are conjugated. */
static struct placed send_blocks(struct session *session, struct placed staged, const struct triangle *like) {
    struct placed blocks =
        session_place(session, SLOT_BLOCKS, staged.matrix.rows, staged.matrix.columns, false);
    session_copy(session, blocks, staged);
    blocks.matrix.conjugate = like->host.matrix.conjugate;
    return blocks;
}

void triangle_check(struct session *session, struct region t) {
    for (int64_t i = 0; t.diagonal != DIAGONAL_UNIT && i < t.matrix.rows && !session->stop; i++)
        if (read_number(element_at(&t.matrix, i, i), t.matrix.type) == 0)
            session_stop(session, STOP_UNUSUAL);
}

/* Solving */

/* A product with the inverse alone would not be backward stable, so one step of refinement follows. */
static void apply_inverse(struct session *session, struct placed t, struct placed inverse,
                          double complex alpha, struct placed b) {
    const struct matrix *like = &b.matrix;
    struct placed x = session_place(session, SLOT_FIRST, like->rows, like->columns, like->by_rows);
    struct placed residual = session_place(session, SLOT_SECOND, like->rows, like->columns, like->by_rows);
    session_update(session, x, alpha, inverse, b, 0);
    session_product(session, residual, -1, t, x, alpha, b);
    session_product(session, b, 1, inverse, residual, 1, x);
}

/* Expands and inverts a diagonal block. */
static struct triangle invert(struct session *session, struct triangle *t) {
    int64_t order = t->host.matrix.rows;
    struct range upper = {0, order}, lower = {order, order};
    struct placed staged = session_stage_blocks(session, order, 2 * order);
    if (session->stop)
        return *t;
    struct region block = {placed_rows(placed_transposed(staged), upper).matrix, .part = t->host.part};
    struct region inverse = {placed_rows(placed_transposed(staged), lower).matrix, .part = t->host.part};
    block_expand(block.matrix, t->host, 0);
    block_expand(inverse.matrix, identity_like(inverse.matrix), 0);
    block_solve(block, inverse.matrix);
    struct placed blocks = placed_transposed(send_blocks(session, staged, t));
    *t = (struct triangle){block, placed_rows(blocks, upper)};
    return (struct triangle){inverse, placed_rows(blocks, lower)};
}

/* The halving goes on within a diagonal block that is too ill-conditioned, as far as single rows. The blocks
 * on its inverse's diagonal are the inverses of its own. */
static void solve(struct session *session, struct triangle t, struct triangle inverse, double complex alpha,
                  struct placed b) {
    int64_t order = t.host.matrix.rows;
    if (order <= BLOCK && !inverse.device.buffer)
        inverse = invert(session, &t);
    if (session->stop)
        return;
    if (order <= BLOCK && block_inverse_serves(t.host.matrix, inverse.host.matrix)) {
        apply_inverse(session, t.device, inverse.device, alpha, b);
    } else if (order == 1) {
        session_stop(session, STOP_UNUSUAL);
    } else {
        struct halves half = halves_of(&t);
        struct placed first = placed_rows(b, half.first), second = placed_rows(b, half.second);
        solve(session, on_diagonal(t, half.first), on_diagonal(inverse, half.first), alpha, first);
        session_update(session, second, -1, placed_block(t.device, half.second, half.first), first, alpha);
        solve(session, on_diagonal(t, half.second), on_diagonal(inverse, half.second), 1, second);
    }
}

void triangle_solve(struct session *session, struct triangle t, double complex alpha, struct placed b) {
    if (b.matrix.rows && b.matrix.columns)
        solve(session, t, (struct triangle){0}, alpha, b);
}

/* Multiplying */

void triangle_multiply(struct session *session, struct triangle t, char mirror, double complex alpha,
                       struct placed b, double complex beta, struct placed c) {
    int64_t order = t.host.matrix.rows;
    if (order <= BLOCK) {
        struct placed staged = session_stage_blocks(session, order, order);
        if (!session->stop)
            block_expand(staged.matrix, t.host, mirror);
        session_update(session, c, alpha, send_blocks(session, staged, &t), b, beta);
        return;
    }
    struct halves half = halves_of(&t);
    struct placed b_first = placed_rows(b, half.first), b_second = placed_rows(b, half.second);
    struct placed c_first = placed_rows(c, half.first), c_second = placed_rows(c, half.second);
    triangle_multiply(session, on_diagonal(t, half.first), mirror, alpha, b_first, beta, c_first);
    triangle_multiply(session, on_diagonal(t, half.second), mirror, alpha, b_second, beta, c_second);
    struct placed between = placed_block(t.device, half.second, half.first);
    session_update(session, c_second, alpha, between, b_first, 1);
    if (mirror)
        session_update(session, c_first, alpha, placed_transformed(between, mirror), b_second, 1);
}
