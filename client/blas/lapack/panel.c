/* Crout's order: a column is brought up to date just before its pivot is sought, and a row just after. */
#include "client/blas/lapack/panel.h"

#include "client/blas/level3/copy.h"
#include "client/blas/resident/vectors.h"
#include "client/blas/runtime/copy_threads.h"

enum { PIECE_ROWS = 256, CACHE_LINE = 64 };

/* So many rows of `l`, once packed, stay in the first cache while each column meets them. */
enum { STRIP_BYTES = 256 };

struct panel {
    struct matrix a, l, u;
    struct matrix top; /* the finished rows, by rows; `a` gets them at the end */
    int64_t column;
    double complex factor; /* for the column before */
    struct {
        _Alignas(CACHE_LINE) struct greatest greatest;
    } pieces[MOST_COPY_THREADS];
};

static struct matrix column_of(struct matrix matrix, struct range rows, int64_t column) {
    return submatrix(matrix, rows, (struct range){column, 1});
}

static void subtract_product(const struct panel *panel, struct range rows) {
    _Alignas(CACHE_LINE) char packed[BLOCK * STRIP_BYTES];
    int64_t height = STRIP_BYTES / type_size(panel->a.type);
    for (int64_t row = rows.start; row < range_end(rows); row += height) {
        struct range own = range_within(row, range_end(rows), height);
        struct matrix strip = {packed, panel->l.type, false, false, own.count, panel->l.columns, height};
        for (int64_t column = 0; column < strip.columns; column++)
            memcpy(element_at(&strip, 0, column), element_at(&panel->l, row, column),
                   (size_t)(own.count * type_size(strip.type)));
        for (int64_t column = 0; column < panel->a.columns; column++)
            vector_subtract(element_at(&panel->a, row, column), strip, element_at(&panel->u, 0, column),
                            panel->u.pitch);
    }
}

static void update_piece(const void *argument, int piece, int pieces) {
    struct panel *panel = (struct panel *)argument;
    int64_t column = panel->column, height = round_up(divide_up(panel->a.rows, pieces), BLOCK);
    struct range rows = range_of(MAX(column, piece * height), MIN(panel->a.rows, (piece + 1) * height));
    if (column)
        vector_scale(column_of(panel->a, rows, column - 1), panel->factor);
    else if (panel->l.columns)
        subtract_product(panel, rows);
    if (column == panel->a.columns)
        return;
    struct matrix own = column_of(panel->a, rows, column);
    vector_subtract(own.data, submatrix(panel->a, rows, (struct range){0, column}),
                    element_at(&panel->top, 0, column), panel->top.pitch);
    struct greatest greatest = vector_greatest(own);
    panel->pieces[piece].greatest = (struct greatest){rows.start + greatest.row, greatest.magnitude};
}

static int64_t choose_pivot(const struct panel *panel, int pieces) {
    struct greatest best = {panel->column, -1};
    for (int piece = 0; piece < pieces; piece++)
        if (panel->pieces[piece].greatest.magnitude > best.magnitude)
            best = panel->pieces[piece].greatest;
    return best.row;
}

static void finish_row(const struct panel *panel, int64_t pivot) {
    int64_t row = panel->column;
    struct range all = {0, panel->a.columns}, own = {row, 1}, other = {pivot, 1},
                 right = range_of(row + 1, all.count);
    copy_small(submatrix(panel->top, own, all), submatrix(panel->a, other, all));
    copy_small(submatrix(panel->a, other, all), submatrix(panel->a, own, all));
    vector_subtract(element_at(&panel->top, row, right.start),
                    transposed(submatrix(panel->top, (struct range){0, row}, right)),
                    element_at(&panel->top, row, 0), 1);
}

int64_t panel_factor(struct matrix a, struct matrix l, struct matrix u, struct matrix spare,
                     int64_t *pivots) {
    struct range square = {0, a.columns};
    struct panel panel = {a, l, u, .top = submatrix(spare, square, square)};
    int pieces = (int)MIN(copy_threads_size(), divide_up(a.rows, PIECE_ROWS));
    int64_t info = 0;
    for (; panel.column < a.columns; panel.column++) {
        copy_threads_run_pieces(update_piece, &panel, pieces);
        finish_row(&panel, pivots[panel.column] = choose_pivot(&panel, pieces));
        double complex pivot = read_number(element_at(&panel.top, panel.column, panel.column), a.type);
        panel.factor = pivot != 0 ? 1 / pivot : 1;
        if (pivot == 0 && !info)
            info = panel.column + 1;
    }
    copy_threads_run_pieces(update_piece, &panel, pieces);
    copy_small(submatrix(a, square, square), panel.top);
    return info;
}
