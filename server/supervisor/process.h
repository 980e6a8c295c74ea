/* Signals and child processes. uv_spawn would not do: it cannot tie a child's life to ours, and it
 * waits for the exec. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "proto/failure.h"
#include "proto/list.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

struct process {
    pid_t pid;                                               /* 0 unless it runs */
    void (*ended)(struct process *process, int wait_status); /* may free it */
    struct link link;
};

/* Call before any thread starts. `signalled` gets the signals that would have ended this process. */
jm_status process_setup(void (*signalled)(int number, bool from_keyboard), struct failure *failure);

/* The worker gets `control` as descriptor 3, writes to `output`, and is killed if this process dies. */
jm_status process_start_worker(struct process *process, const char *path, const char *name, int control,
                               int output, struct failure *failure);

/* The command inherits what this process was started with. */
jm_status process_start_command(struct process *process, char **command, struct failure *failure);

void process_signal(const struct process *process, int number);
