/* The command line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { EXIT_USAGE = 2 };

struct options {
    const char *socket, *group, *devices, *worker_folder; /* NULL if not given */
    char **command;                                       /* likewise */
    uint64_t threads;
    uint64_t connections, queues, buffers, jobs, compiles, device_memory, host_memory;
    uint64_t start_ms, hang_ms, drain_ms, release_ms, exit_ms;
    bool on_demand;
    int log_level;
    bool admits_many; /* by the socket's mode, which may be systemd's choice */
};

extern struct options options;

/* Exits after --help, --version or a mistake. */
void options_parse(int count, char **arguments);
