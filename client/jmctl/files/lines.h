/* The lines of a format that has a header of its own, and blanks between its numbers. */
#pragma once

#include <string.h>

struct lines {
    char *rest;
    size_t number; /* of the line last taken */
};

/* Ends and returns the next line that is neither blank nor a comment; or NULL. */
static inline char *take_line(struct lines *lines) {
    while (*lines->rest) {
        char *line = lines->rest + strspn(lines->rest, " \t"), *end = line + strcspn(line, "\r\n");
        lines->rest = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        lines->number++;
        *end = '\0';
        if (*line && *line != '#' && *line != '%')
            return line;
    }
    return NULL;
}

/* Ends and returns the next word of a line; or NULL. */
static inline char *take_word(char **line) {
    char *word = *line + strspn(*line, " \t"), *end = word + strcspn(word, " \t");
    *line = end + (*end != '\0');
    *end = '\0';
    return *word ? word : NULL;
}
