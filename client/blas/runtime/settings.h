/* What the environment asks of libjmblas. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct settings {
    double min_terms; /* a call with m*n*k below this stays in the process */
    bool forced;      /* every other call goes to the daemon */
    bool log;
    int64_t staging_bytes;
    int cores; /* that the process's affinity and its cgroup's quota allow */
};

extern struct settings settings;

void settings_read(void);
