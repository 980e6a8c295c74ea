/* The Matrix Market exchange format: arrays and coordinate lists, with their symmetries. */
#ifndef JM_JMCTL_FILES_MARKET_H
#define JM_JMCTL_FILES_MARKET_H

#include "client/jmctl/files/matrix_file.h"

#define MARKET_BANNER "%%MatrixMarket"

/* Reads text that starts with the banner into file->entries, and changes it. */
jm_status market_read(struct matrix_file *file, char *text, struct failure *failure);

#endif
