#include "client/blas/lapack/reflectors.h"

#include "client/blas/level3/product.h"
#include "client/blas/resident/blocks.h"

/* c = (1 - v*t*v') * c */
static void reflect(struct session *session, struct placed v, struct placed t, struct placed c) {
    int64_t rows = t.matrix.rows, columns = c.matrix.columns;
    struct placed along = session_place(session, SLOT_FIRST, rows, columns, c.matrix.by_rows);
    struct placed weights = session_place(session, SLOT_SECOND, rows, columns, c.matrix.by_rows);
    session_update(session, along, 1, placed_transformed(v, 'C'), c, 0);
    session_update(session, weights, 1, t, along, 0);
    session_update(session, c, -1, v, weights, 1);
}

/* Making them */

/* Leaves v, with its ones and zeros, in `panel`. Returns t, and beside it the panel's top as geqrf stores it.
 */
static struct placed factor_panel(struct session *session, struct matrix panel, char *tau) {
    int64_t width = panel.columns;
    struct range left = {0, width}, right = {width, width};
    struct placed blocks = session_stage_blocks(session, width, 2 * width);
    struct matrix t = placed_columns(blocks, left).matrix, kept = placed_columns(blocks, right).matrix;
    /* geqrt is recursive. On so few columns, geqrf would take them one by one. Its workspace is `kept`. */
    session_ask(session, (struct request){.kind = GEQRT,
                                          .m = panel.rows,
                                          .n = width,
                                          .k = width,
                                          .a = panel.data,
                                          .lda = panel.pitch,
                                          .b = t.data,
                                          .ldb = t.pitch,
                                          .work = kept.data});
    if (session->stop)
        return blocks;
    size_t size = (size_t)type_size(t.type);
    for (int64_t i = 0; i < width; i++) {
        memcpy(tau + i * size, element_at(&t, i, i), size);
        memcpy(element_at(&kept, 0, i), element_at(&panel, 0, i), width * size);
    }
    block_expand(t, (struct region){t, .part = PART_UPPER}, 0);
    block_expand(submatrix(panel, left, left), unit_lower(kept), 0);
    return blocks;
}

static struct placed fetch_panel(struct session *session, struct placed a, struct range columns) {
    struct placed panel = placed_block(a, range_of(columns.start, a.matrix.rows), columns);
    struct placed staged = session_stage(session, panel.matrix.rows, columns.count, false);
    session_copy(session, staged, panel);
    return staged;
}

/* The next panel is updated first, so that the program's library factors it while the device updates the
 * rest. */
void reflectors_make(struct session *session, struct placed a, char *tau) {
    int64_t count = MIN(a.matrix.rows, a.matrix.columns);
    struct range own = range_within(0, count, BLOCK);
    struct placed staged = fetch_panel(session, a, own);
    while (own.count && session_await(session, staged)) {
        struct placed rows = placed_rows(a, range_of(own.start, a.matrix.rows)),
                      v = placed_columns(rows, own);
        struct placed staged_blocks =
            factor_panel(session, staged.matrix, tau + own.start * type_size(a.matrix.type));
        struct placed blocks = session_place(session, SLOT_BLOCKS, own.count, 2 * own.count, false);
        session_copy(session, v, staged);
        session_copy(session, blocks, staged_blocks);
        struct placed t = placed_transformed(placed_columns(blocks, (struct range){0, own.count}), 'C');
        struct range next = range_within(range_end(own), count, BLOCK);
        reflect(session, v, t, placed_columns(rows, next));
        staged = fetch_panel(session, a, next);
        reflect(session, v, t, placed_columns(rows, range_of(range_end(next), a.matrix.columns)));
        session_copy(session, placed_block(a, own, own),
                     placed_columns(blocks, (struct range){own.count, own.count}));
        own = next;
    }
}

/* Applying them */

/* With d = diag(tau) and g the part of v'*v above its diagonal, t solves (1 + d*g) * t = d. Unlike larft,
 * that spends its time in a product. */
static struct placed make_t(struct session *session, struct matrix v, const char *tau) {
    int64_t width = v.columns;
    struct placed blocks = session_stage_blocks(session, width, 2 * width);
    struct placed t = placed_transposed(placed_columns(blocks, (struct range){0, width}));
    struct matrix g = placed_columns(blocks, (struct range){width, width}).matrix;
    if (session->stop)
        return t;
    g.by_rows = v.by_rows;
    product_run(session->library, (struct product){transformed(v, 'C'), v, g, .alpha = 1});
    for (int64_t row = 0; row < width; row++) {
        double complex factor = read_number(tau + row * type_size(v.type), v.type);
        for (int64_t column = 0; column < width; column++) {
            char *element = element_at(&g, row, column);
            write_number(element, v.type, factor * read_number(element, v.type));
            write_number(element_at(&t.matrix, row, column), v.type, row == column ? factor : 0);
        }
    }
    block_solve((struct region){g, PART_UPPER, DIAGONAL_UNIT}, t.matrix);
    return t;
}

/* `c` has all the rows. */
static void apply_panel(struct session *session, struct reflectors q, int64_t start, bool adjoint,
                        struct placed c) {
    struct range own = range_within(start, q.v.columns, BLOCK), rows = range_of(start, q.v.rows);
    struct region panel = unit_lower(submatrix(q.v, rows, own));
    struct placed staged = session_stage(session, rows.count, own.count, q.v.by_rows);
    if (session->stop)
        return;
    region_copy(&(struct region_copy){
        staged.matrix, panel.matrix, panel, {{0, rows.count}, {0, own.count}}, true, NULL});
    struct placed v = session_place(session, SLOT_MATRIX_C, rows.count, own.count, q.v.by_rows);
    struct placed t = session_place(session, SLOT_BLOCKS, own.count, own.count, true);
    session_copy(session, v, staged);
    session_copy(session, t, make_t(session, staged.matrix, q.tau + start * type_size(q.v.type)));
    v.matrix.conjugate = t.matrix.conjugate = q.v.conjugate;
    reflect(session, v, placed_transformed(t, adjoint ? 'C' : 'N'), placed_rows(c, rows));
}

void reflectors_apply(struct session *session, struct reflectors q, bool adjoint, struct placed c) {
    int64_t panels = divide_up(q.v.columns, BLOCK);
    for (int64_t i = 0; i < panels; i++)
        apply_panel(session, q, (adjoint ? i : panels - 1 - i) * BLOCK, adjoint, c);
}

void reflectors_expand(struct session *session, struct reflectors q, struct placed c) {
    for (int64_t start = round_up(q.v.columns, BLOCK) - BLOCK; start >= 0; start -= BLOCK)
        apply_panel(session, q, start, false, placed_columns(c, range_of(start, c.matrix.columns)));
}
