#pragma once

#include <stdint.h>
#include <stdio.h>

enum { QUANTITY_TEXT = 32 };

/* Writes a size with a unit that suits it, such as 1.5 GiB, and returns `text`. */
static inline const char *bytes_text(uint64_t bytes, char text[QUANTITY_TEXT]) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1023.95; unit++)
        amount /= 1024;
    snprintf(text, QUANTITY_TEXT, "%.*f %s", unit ? 1 : 0, amount, units[unit]);
    return text;
}
