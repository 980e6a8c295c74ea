/* Numbers as text, in the C locale. */
#ifndef JM_JMCTL_FILES_NUMBER_H
#define JM_JMCTL_FILES_NUMBER_H

#include "proto/types.h"

/* Whether the whole text is a number, such as 7, -1e3, inf, nan, 2j or 1+2i. 64-bit integers stay exact. */
bool number_parse(const char *text, jm_number *number);

enum { NUMBER_TEXT = 80 };

/* Writes the element with the fewest digits that read back as it, or as its f32 if it is narrower. */
const char *element_text(jm_type type, const void *element, char text[NUMBER_TEXT]);

#endif
