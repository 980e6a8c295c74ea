/* What the environment asks of libjmblas. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct settings {
    double min_terms;    /* a call with m*n*k below this stays in the process */
    uint32_t small_side; /* a call whose sizes are all below this stays, and is not logged */
    bool forced;         /* every other call goes to the daemon */
    bool log;
    int64_t staging_bytes;
    int cores;       /* that the process's affinity and its cgroup's quota allow */
    uint64_t memory; /* the machine's, or the cgroup's limit */
};

extern struct settings settings;

void settings_read(void);

/* For a process that has made no call, and so has not read them. */
bool settings_ask_for_log(void);
