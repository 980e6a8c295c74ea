/* What the C tests of the service ask the daemon, beyond libjm. They exit if it does not answer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct device_view {
    pid_t supervisor, worker;
    bool is_running;
    uint64_t clients, restarts, jobs_done, jobs_in_flight, memory;
};

struct device_view inspect_device(const char *name);

/* Waits for the device to have a running worker. */
struct device_view inspect_running_device(const char *name);

int count_descriptors(pid_t pid);

/* Resident memory that no file backs, in KiB. */
long private_memory(pid_t pid);
