/* Eigenvalue and singular value decompositions, which a vendor's library does in a solver: a child process
 * that serves one user. Such a call cannot be sliced or cancelled, and may fault on a client's data. But the
 * driver shares a GPU's time between processes, and a process can be killed with no harm to other clients. */
#pragma once

#include "server/worker/ipc/queue.h"

/* Before any request. `device_index` is among those of the back end's kind. */
void solvers_open(struct background *background, int device_index, bool is_exclusive, uint32_t hang_ms);

/* Takes the memfd if it returns JM_PENDING, and then answers the queue's request itself. */
jm_status solvers_submit(struct queue *queue, const Jm__Decompose *request, int memfd,
                         struct failure *failure);

/* The queue has closed. Its request, if it is one for a solver, is answered once nothing touches its buffer.
 */
void solvers_abandon(struct queue *queue);
