/* Runs slices. These are the back end's start, poll and retire. */
#pragma once

#include "server/backends/ze/modules.h"

/* A task's `prepared`. An apply job with a long program has only the interpreter, and a transfer has neither.
 */
struct prepared {
    struct xe_plan plan;
    struct module *kernel, *interpreter;
    struct module *reducer; /* follows either, if the program reduces */
};

jm_status pipeline_open(struct failure *failure);
void pipeline_close(void); /* also after a failed open */

enum start_result pipeline_start(struct task *task, struct failure *failure);
void pipeline_poll(void);
void pipeline_retire(struct task *task);
