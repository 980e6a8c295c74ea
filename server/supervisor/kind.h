/* The kinds of device, and the worker program of each. */
#pragma once

#include <limits.h>
#include <stdbool.h>

enum { KIND_COUNT = 3, KIND_DEVICES = 32 };

struct kind {
    const char *name;
    bool is_gpu;
    int program; /* held open, so that an upgrade cannot change what a restart runs; -1 if not installed */
    char path[PATH_MAX];
};

extern struct kind kinds[KIND_COUNT];

/* Looks for the kind's program, unless that was found before. */
bool kind_is_installed(struct kind *kind);

/* A path that leads to the program as it was first found. It lasts until the next call. */
const char *kind_program(const struct kind *kind);
