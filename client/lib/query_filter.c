/* Narrowing an inventory: by types and sizes, to what all devices share, and to the default shape. */
#include "client/lib/query.h"
#include "proto/arithmetic.h"
#include "proto/types.h"

struct rows {
    jm_combination *items;
    size_t count;
};

static bool passes(const jm_combination *row, const jm_filter *filter) {
    return (!filter->a || filter->a == row->a) && (!filter->b || filter->b == row->b) &&
           (!filter->c || filter->c == row->c) && (!filter->d || filter->d == row->d) &&
           (!filter->precision || filter->precision == row->precision) &&
           shapes_allow(&row->shapes, filter->m, filter->n, filter->k);
}

static struct rows rows_that_pass(jm_inventory *owner, const jm_device_info *device,
                                  const jm_filter *filter) {
    struct rows rows = {inventory_allocate(owner, device->combination_count, sizeof *rows.items), 0};
    for (size_t i = 0; rows.items && i < device->combination_count; i++)
        if (passes(&device->combinations[i], filter))
            rows.items[rows.count++] = device->combinations[i];
    return rows;
}

/* Narrows one dimension to the sizes that the other allows too. False if there are none. */
static bool intersect_sizes(uint32_t *exact, uint32_t *most, uint32_t other_exact, uint32_t other_most) {
    if (*exact)
        return *exact == other_exact || *exact <= other_most;
    if (!other_exact) {
        *most = MIN(*most, other_most);
        return true;
    }
    bool fits = other_exact <= *most;
    *exact = other_exact;
    *most = 0;
    return fits;
}

static bool intersect(jm_combination *row, const jm_combination *other) {
    jm_shapes *x = &row->shapes;
    const jm_shapes *y = &other->shapes;
    return row->a == other->a && row->b == other->b && row->c == other->c && row->d == other->d &&
           row->precision == other->precision &&
           intersect_sizes(&x->msize, &x->max_msize, y->msize, y->max_msize) &&
           intersect_sizes(&x->nsize, &x->max_nsize, y->nsize, y->max_nsize) &&
           intersect_sizes(&x->ksize, &x->max_ksize, y->ksize, y->max_ksize);
}

static bool covers(const jm_combination *wide, const jm_combination *narrow) {
    jm_combination both = *narrow;
    return intersect(&both, wide) && both.shapes.max_msize == narrow->shapes.max_msize &&
           both.shapes.max_nsize == narrow->shapes.max_nsize &&
           both.shapes.max_ksize == narrow->shapes.max_ksize;
}

/* Keeps the list free of rows that say nothing new. */
static void add_row(struct rows *rows, const jm_combination *row) {
    for (size_t i = 0; i < rows->count; i++)
        if (covers(&rows->items[i], row))
            return;
    size_t kept = 0;
    for (size_t i = 0; i < rows->count; i++)
        if (!covers(row, &rows->items[i]))
            rows->items[kept++] = rows->items[i];
    rows->items[kept] = *row;
    rows->count = kept + 1;
}

static struct rows rows_in_both(jm_inventory *owner, struct rows x, struct rows y) {
    size_t most = 0;
    for (size_t i = 0; i < x.count * y.count; i++) {
        jm_combination row = x.items[i / y.count];
        most += intersect(&row, &y.items[i % y.count]);
    }
    struct rows both = {inventory_allocate(owner, most, sizeof *both.items), 0};
    for (size_t i = 0; both.items && i < x.count * y.count; i++) {
        jm_combination row = x.items[i / y.count];
        if (intersect(&row, &y.items[i % y.count]))
            add_row(&both, &row);
    }
    return both;
}

static struct rows common_rows(jm_inventory *owner, const jm_inventory *inventory, const jm_filter *filter) {
    struct rows rows = rows_that_pass(owner, &inventory->devices[0], filter);
    for (size_t i = 1; i < inventory->device_count; i++)
        rows = rows_in_both(owner, rows, rows_that_pass(owner, &inventory->devices[i], filter));
    return rows;
}

static jm_shapes largest_shape(const jm_shapes *shapes, const jm_filter *filter) {
    return (jm_shapes){.msize = filter->m ? filter->m : shapes->msize | shapes->max_msize,
                       .nsize = filter->n ? filter->n : shapes->nsize | shapes->max_nsize,
                       .ksize = filter->k ? filter->k : shapes->ksize | shapes->max_ksize};
}

static double volume(const jm_shapes *shapes, const jm_filter *filter) {
    jm_shapes largest = largest_shape(shapes, filter);
    return (double)largest.msize * largest.nsize * largest.ksize;
}

static bool has_range(const jm_shapes *shapes) {
    return shapes->max_msize || shapes->max_nsize || shapes->max_ksize;
}

/* Where an engine lists both, the range is its instruction, and the exact shapes are built from several. */
static bool is_better(const jm_shapes *x, const jm_shapes *y, const jm_filter *filter) {
    return has_range(x) != has_range(y) ? has_range(x) : volume(x, filter) > volume(y, filter);
}

/* The largest native shape, and the first of equals. That gives every valid default of SYCL's matrix_params.
 */
static void keep_best(struct rows *rows, const jm_filter *filter) {
    if (!rows->count)
        return;
    jm_combination *best = &rows->items[0];
    for (size_t i = 1; i < rows->count; i++)
        if (is_better(&rows->items[i].shapes, &best->shapes, filter))
            *best = rows->items[i];
    best->shapes = largest_shape(&best->shapes, filter);
    rows->count = 1;
}

jm_status jm_inventory_filter(const jm_inventory *inventory, const jm_filter *filter, jm_inventory **passed) {
    if (!inventory || !passed)
        return REFUSE("the inventory, or the place for the new one, is NULL");
    *passed = NULL;
    jm_filter wanted;
    jm_status status = read_growing_struct(&wanted, sizeof wanted, filter,
                                           offsetof(jm_filter, best) + sizeof wanted.best, "jm_filter");
    if (status)
        return status;
    jm_inventory *made = inventory_new(inventory->device_count);
    struct rows rows = {0};
    for (size_t i = 0; made && i < made->device_count; i++) {
        if (!wanted.common)
            rows = rows_that_pass(made, &inventory->devices[i], &wanted);
        else if (i == 0)
            rows = common_rows(made, inventory, &wanted);
        if (wanted.best)
            keep_best(&rows, &wanted);
        made->devices[i] = inventory->devices[i];
        made->devices[i].combinations = rows.items;
        made->devices[i].combination_count = rows.count;
    }
    return inventory_finish(made, passed);
}
