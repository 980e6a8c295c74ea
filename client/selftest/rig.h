/* One thread's connection, queue and buffers, on which it runs trials. */
#pragma once

#include "client/selftest/trial.h"
#include "kernels/reference/check.h"

/* Start with zeros. Buffers are kept from trial to trial, since making one is slow on a GPU. */
struct rig {
    jm_connection *connection;
    jm_queue *queue;
    jm_buffer *host[MAX_VIEWS], *device[MAX_VIEWS];
};

struct outcome {
    jm_report report;
    struct check_result check;
    bool lacks_room; /* a buffer was refused, so the trial says nothing */
};

/* Does nothing if the rig is open. Waits for a device whose worker is being restarted.
 * Any call on the rig gives JM_PENDING once the daemon has been silent for so long. */
jm_status rig_open(struct rig *rig, const char *device, int silence_ms, struct failure *failure);
void rig_close(struct rig *rig);

/* Runs the trial twice. It passes if the first run is right and touches nothing else, and the second gives
 * the same bits. */
jm_status rig_run(struct rig *rig, const struct trial *trial, struct outcome *outcome,
                  struct failure *failure);

/* Passes a libjm result through, with its sentence. */
jm_status rig_result(jm_status status, const char *doing, struct failure *failure);

/* refusals.c: a job that the contract forbids must be refused by name, and change nothing. */
extern const int refusal_count;
jm_status rig_refusal(struct rig *rig, int index, struct failure *failure);
