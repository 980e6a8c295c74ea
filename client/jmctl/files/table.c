#include "client/jmctl/files/table.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/jmctl/files/cell.h"

struct cursor {
    char *at;
    size_t line;
    const char *padding, *stops; /* what may come before a cell, and what ends one */
};

static size_t count_of(const char *characters, const char *text) {
    size_t count = 0;
    for (text = strpbrk(text, characters); text; text = strpbrk(text + 1, characters))
        count++;
    return count;
}

/* Ends the text at `end`, and leaves out its padding. */
static char *trimmed(char *start, char *end) {
    while (end > start && (isblank(end[-1]) || (end - start > 1 && !memcmp(end - 2, NO_BREAK_SPACE, 2))))
        end -= isblank(end[-1]) ? 1 : 2;
    *end = '\0';
    while (isblank(*start) || !strncmp(start, NO_BREAK_SPACE, 2))
        start += isblank(*start) ? 1 : 2;
    return start;
}

/* NULL unless the whole cell is in quotes. */
static char *closing_quote(char *start, const struct cursor *cursor) {
    char *quote = *start == '"' ? strchr(start + 1, '"') : NULL;
    while (quote && quote[1] == '"')
        quote = strchr(quote + 2, '"');
    return quote && strcspn(quote + 1, cursor->stops) <= strspn(quote + 1, " \t") ? quote : NULL;
}

/* A # starts a comment after a value, but may be part of a name. */
static bool follows_value(const struct row *row, const char *start, const char *hash) {
    char before[64];
    if (hash == start)
        return row->count && cell_kind(row->cells[row->count - 1].text) & CELL_VALUE;
    int length = snprintf(before, sizeof before, "%.*s", (int)(hash - start), start);
    return length < (int)sizeof before && cell_kind(trimmed(before, before + length)) & CELL_VALUE;
}

/* Adds a cell to the row. False if that ends it. */
static bool take_cell(struct cursor *cursor, struct row *row) {
    char *start = cursor->at + strspn(cursor->at, cursor->padding);
    char *quote = row->is_comment ? NULL : closing_quote(start, cursor), *end = quote ? quote : start;
    end += strcspn(end, cursor->stops);
    char *hash = quote ? NULL : memchr(start, '#', end - start), *text_end = quote ? quote : end;
    if (hash && starts_comment(hash) && follows_value(row, start, hash)) {
        text_end = hash;
        end = hash + strcspn(hash, "\r\n");
    }
    bool goes_on = *end && *end != '\r' && *end != '\n';
    bool is_nothing = start == text_end && !goes_on && (hash || !row->count || *cursor->stops == ' ');
    cursor->at = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    if (is_nothing)
        return false;
    const char *text = trimmed(start + (quote != NULL), text_end);
    cursor->line += quote ? count_of("\n", text) : 0;
    row->cells[row->count++] = (struct cell){text, quote != NULL};
    row->filled = *text ? row->count : row->filled;
    return goes_on;
}

static bool split(struct table *table, const char *text, char separator) {
    const char stops[] = {separator, '\r', '\n', separator == ' ' ? '\t' : '\0', '\0'};
    table_free(table);
    *table = (struct table){.separator = separator};
    table->rows = calloc(count_of("\r\n", text) + 1, sizeof *table->rows);
    table->cells = calloc(count_of(stops, text) + 1, sizeof *table->cells);
    table->text = strdup(text);
    if (!table->rows || !table->cells || !table->text)
        return false;
    struct cursor cursor = {table->text, 1, separator == '\t' ? " " : " \t", stops};
    for (struct cell *cells = table->cells; *cursor.at; cursor.line++) {
        const char *start = cursor.at + strspn(cursor.at, cursor.padding);
        struct row row = {cursor.line, cells, .is_comment = *start == '%' || starts_comment(start)};
        while (take_cell(&cursor, &row))
            continue;
        cells += row.count;
        if (row.count || table->row_count)
            table->rows[table->row_count++] = row;
    }
    return true;
}

/* As "1," and "1 2" do. In "1 234" the space might set off thousands instead. */
static bool needs_other_separator(const char *text) {
    const char *blank = strpbrk(text, " \t"), *end = text + strspn(text, DIGITS " \t+-.,eE");
    return end > text && strchr("#", *end) &&
           (end[-1] == ',' || (blank && (*blank == '\t' || strspn(blank + 1, DIGITS) != 3)));
}

/* Whether the separator sets off a value in some row. A decimal comma does so only beside quotes. One column
 * from R's write.csv2 has no semicolon: its one quoted name shows that 1,5 is one number. */
static bool separates_values(const struct table *table, const struct text_options *options) {
    const struct row *rows = table->rows;
    bool has_one_name = table->separator == ',' && rows->count == 1 && rows->cells->quoted;
    for (const struct row *row = rows; row < rows + table->row_count; row++) {
        bool is_comment =
            row->is_comment && (row == rows || row[-1].is_comment || row[-1].count != row->count);
        bool has_value = false, fits = !is_comment && row->count > 1 && row->line > options->heading;
        bool is_one_number = has_one_name && row->count == 2 && cell_is_whole(row->cells[1].text);
        bool may_split = table->separator != options->decimal_mark && !is_one_number;
        for (const struct cell *cell = row->cells; fits && cell < row->cells + row->count; cell++) {
            has_value = has_value || cell_kind(cell->text) & CELL_VALUE;
            may_split = may_split || cell->quoted;
            fits = cell->quoted || !needs_other_separator(cell->text);
        }
        if (fits && has_value && may_split)
            return true;
    }
    return false;
}

bool table_split(struct table *table, const char *text, const struct text_options *options) {
    *table = (struct table){0};
    char stated = options->separator;
    if (strncmp(text, "sep=", 4) == 0 && strcspn(text, "\r\n") == strlen("sep=;")) {
        stated = stated ? stated : text[4];
        text += strlen("sep=;");
    }
    /* The comma comes last because it may be a decimal mark. */
    for (const char *tried = stated ? "" : ";\t,"; *tried; tried++) {
        bool occurs = strchr(text, *tried);
        if (occurs && !split(table, text, *tried))
            return false;
        if (occurs && separates_values(table, options))
            return true;
    }
    return split(table, text, stated ? stated : ' ');
}

void table_free(struct table *table) {
    free(table->rows);
    free(table->cells);
    free(table->text);
}
