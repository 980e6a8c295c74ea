/* The worker's side of the control socket. */
#ifndef JM_SERVER_WORKER_IPC_CONTROL_H
#define JM_SERVER_WORKER_IPC_CONTROL_H

#include "proto/failure.h"
#include "server/control.pb-c.h"

/* Waits for the first order. It stays valid for good. */
jm_status control_await_start(const Control__Start **start, int *ledger_memfd, struct failure *failure);

void control_report_ready(const Control__Ready *ready);

/* From now on the event loop carries out the supervisor's orders. */
jm_status control_follow(struct failure *failure);

/* Ends every connection. */
void control_close_all(void);

#endif
