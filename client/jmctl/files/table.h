/* Finds a text's separator, and cuts it into rows of cells. */
#pragma once

#include "client/jmctl/files/text_options.h"

struct cell {
    const char *text; /* without quotes or padding */
    bool quoted;
};

/* A line. A blank one has no cells, and is never the first. */
struct row {
    size_t line;
    struct cell *cells;
    size_t count, filled; /* its cells, and those up to the last that has text */
    bool is_comment;      /* it starts with # or % */
};

struct table {
    char separator;
    struct row *rows;
    size_t row_count;
    struct cell *cells;
    char *text;
};

/* False if out of memory. Free the table afterwards, even then. */
bool table_split(struct table *table, const char *text, const struct text_options *options);
void table_free(struct table *table);
