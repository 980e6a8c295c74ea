#include "kernels/cpu/pace.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/values.h"
#include "proto/clock.h"

enum { PAGE = 4 * KIB, HUGE_PAGE = 2 * MIB, HUGE_PAGE_FAULTS = 32, SMALL_TABLE_PAGES = 64 };

bool pace_decide(struct pace *pace, int64_t cycles) {
    if (pace->is_paused || pace->actions_met <= pace->actions_done)
        return false;
    uint64_t now = now_ns();
    if (pace->deadline && now >= pace->deadline) {
        pace->is_paused = true;
        pace->actions_done = pace->actions_met - 1;
        return false;
    }
    if (!pace->deadline)
        pace->deadline = now + pace->allowed_ns;
    pace->credit = CLOCK_CYCLES - cycles;
    return true;
}

/* Some elements: how many bytes they span, and on how many pages of each size they lie. */
struct spread {
    double bytes, pages, huge_pages;
};

static void repeat(struct spread *spread, int64_t count, int64_t stride_bytes) {
    spread->bytes += (double)(count - 1) * (double)llabs(stride_bytes);
    spread->pages = fmin(spread->pages * (double)count, spread->bytes / PAGE + 1);
    spread->huge_pages = fmin(spread->huge_pages * (double)count, spread->bytes / HUGE_PAGE + 1);
}

/* The rows that are taken may lie anywhere. In a large table each counts, so that fewer always cost less. */
static double table_faults(const struct problem *problem, int slot, double rows, int64_t columns) {
    const struct operand *table = &problem->operands[slot];
    int size = type_size(table->type);
    struct spread row = {size, 1, 1};
    repeat(&row, columns, table->col_stride * size);
    struct spread all = row;
    repeat(&all, problem->table_rows[slot], table->row_stride * size);
    double taken = rows * (takes_single_elements(problem, slot) ? (double)columns : row.pages);
    double whole = all.pages * (double)problem->batch_count;
    return whole <= SMALL_TABLE_PAGES ? fmin(taken, whole) : taken;
}

double faults_in(const struct problem *problem, int slot, int64_t rows, int64_t columns, int64_t batches) {
    const struct operand *operand = &problem->operands[slot];
    int size = type_size(operand->type);
    struct spread spread = {size, 1, 1};
    if (slot_is_reduced(problem, slot))
        columns = MIN(columns, problem->part_results);
    if (slot_is_table(problem, slot))
        return table_faults(problem, slot, (double)rows * (double)batches, columns);
    bool by_rows = llabs(operand->col_stride) <= llabs(operand->row_stride);
    repeat(&spread, by_rows ? columns : rows, (by_rows ? operand->col_stride : operand->row_stride) * size);
    repeat(&spread, by_rows ? rows : columns, (by_rows ? operand->row_stride : operand->col_stride) * size);
    for (int i = problem->batch_rank - 1; i >= 0 && batches > 1; i--) {
        repeat(&spread, MIN(batches, problem->batch_sizes[i]), operand->batch_strides[i] * size);
        batches = divide_up(batches, problem->batch_sizes[i]);
    }
    bool clears_huge_pages = operand->on_device && problem->program->written >> slot & 1;
    return fmax(spread.pages, clears_huge_pages ? (spread.huge_pages - 1) * HUGE_PAGE_FAULTS : 0);
}

/* How many elements to go on by so as to miss no page. */
static int page_stride(ptrdiff_t stride) {
    return stride ? (int)MAX(1, PAGE / llabs(stride)) : INT32_MAX / 2;
}

void touch_pages(struct pace *pace, const struct layout *layout, const char *matrix, struct region region) {
    enum { RUN = 128 };
    int row_stride = page_stride(layout->row_stride), column_stride = page_stride(layout->column_stride);
    for (int r = 0; r < region.rows; r += row_stride) {
        for (int64_t first = 0; first < region.columns; first += (int64_t)RUN * column_stride) {
            int64_t end = MIN(region.columns, first + (int64_t)RUN * column_stride);
            if (!pace_admits(pace, divide_up(end - first, column_stride) * FAULT_CYCLES))
                continue;
            for (int64_t c = first; c < end; c += column_stride)
                (void)*(const volatile char *)(matrix + place_of(layout, region.row + r, region.column + c));
        }
    }
}
