/* What the text of one cell is. */
#pragma once

#include "proto/types.h"

#define DIGITS "0123456789"
#define NO_BREAK_SPACE "\xc2\xa0"

/* Bits, so that a row's or a column's can be joined. */
enum cell_kind {
    CELL_EMPTY = 1, /* or a word such as n/a */
    CELL_NAME = 2,
    CELL_TRUTH = 4,
    CELL_WHOLE = 8,    /* digits alone, perhaps after a sign */
    CELL_DECIMAL = 16, /* any other number, with either decimal mark */
    CELL_NAN = 32,
    CELL_OTHER = 64, /* such as $5 or 1.2.3, which may be meant as a value */
    CELL_NUMBER = CELL_WHOLE | CELL_DECIMAL,
    CELL_VALUE = CELL_TRUTH | CELL_NUMBER | CELL_NAN
};

enum cell_kind cell_kind(const char *text);
bool cell_number(const char *text, char decimal_mark, jm_number *number);

/* The decimal mark that this cell proves the file to use, or 0. */
char cell_decimal_mark(const char *text);

bool cell_is_whole(const char *text);

/* A spreadsheet's #REF! or #N/A, or the ### of a narrow column, must not hide the rest of its row. */
bool starts_comment(const char *text);
