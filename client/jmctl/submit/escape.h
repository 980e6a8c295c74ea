/* Names and cells in messages. */
#ifndef JM_JMCTL_SUBMIT_ESCAPE_H
#define JM_JMCTL_SUBMIT_ESCAPE_H

#include "proto/failure.h"

/* Copies the text with \xNN for each byte that is neither printable ASCII nor part of a letter or digit in
 * UTF-8, so that it stays on one line and cannot steer a terminal. Returns `copy`, and keeps errno. */
const char *escaped(const char *text, char copy[FAILURE_TEXT]);

/* The copy lasts to the end of the block. */
#define ESCAPED(text) escaped(text, (char[FAILURE_TEXT]){0})

#endif
