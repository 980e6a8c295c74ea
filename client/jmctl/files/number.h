/* Numbers as text, in the C locale. */
#pragma once

#include "proto/types.h"

/* Whether the whole text is a number, such as 7, -1e3, inf, nan, 2j or 1+2i. 64-bit integers stay exact. */
bool number_parse(const char *text, jm_number *number);

/* Also takes Fortran's 1.5D+02, and NA, which is a NaN in R and Octave. */
bool number_parse_saved(const char *text, jm_number *number);

enum { NUMBER_TEXT = 80 };

/* Writes the element with the fewest digits that read back as it, or as its f32 if it is narrower. */
const char *element_text(jm_type type, const void *element, char text[NUMBER_TEXT]);

/* The same for a table, whose first real is never a bare 0: that would look like the start of an index. */
const char *cell_text(jm_type type, const void *element, bool is_first, char text[NUMBER_TEXT]);
