/* Keeps new descriptors off 0, 1 and 2, where whatever the program prints would land in them. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { FIRST_FREE_DESCRIPTOR = 3 };

/* Fills those that are closed, and returns them as bits. A filler still fails every read and write with
 * EBADF, and closes on exec. Moving a new descriptor afterwards would be too late for a thread that logs. */
static inline unsigned standard_fill(void) {
    unsigned filled = 0;
    for (int number = 0; number < FIRST_FREE_DESCRIPTOR; number++) {
        int filler = fcntl(number, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (filler >= FIRST_FREE_DESCRIPTOR)
            close(filler);
        else if (filler >= 0)
            filled |= 1U << filler;
    }
    return filled;
}

/* For a library, which must leave the program's numbers as it found them. Keeps errno. */
static inline void standard_vacate(unsigned filled) {
    int error = errno;
    for (int number = 0; number < FIRST_FREE_DESCRIPTOR; number++)
        if (filled >> number & 1 && fcntl(number, F_GETFL) == O_PATH)
            close(number);
    errno = error;
}

/* Moves a descriptor that is 0, 1 or 2 all the same. Gives -1 for -1, or if there is no room. */
static inline int above_standard(int descriptor) {
    if (descriptor < 0 || descriptor >= FIRST_FREE_DESCRIPTOR)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, FIRST_FREE_DESCRIPTOR);
    close(descriptor);
    return moved;
}
