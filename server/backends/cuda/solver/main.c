/* A solver: the process in which a worker has one user's decompositions done. See worker/ipc/solvers.h. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/channel.h"
#include "proto/clock.h"
#include "server/backends/cuda/solver/decompose.h"
#include "server/control.pb-c.h"
#include "server/ledger.h"

static struct channel channel;

/* Both end the process if the worker has gone. */
static void report(const Control__SolverReport *message) {
    struct failure failure;
    if (channel_send(&channel, message, -1, &failure) || channel_flush_blocking(&channel, FOREVER, &failure))
        _exit(EXIT_FAILURE);
}

static Control__SolverCommand *await_command(void) {
    struct failure failure;
    Control__SolverCommand *command;
    if (channel_receive_blocking(&channel, &control__solver_command__descriptor, &command, FOREVER, &failure))
        _exit(EXIT_FAILURE);
    return command;
}

static jm_status serve(const Jm__Decompose *request, int memfd, struct failure *failure) {
    struct needs needs;
    if (!request->columns)
        return JM_OK;
    if (decompose_measure(request, &needs, failure))
        return failure->code;
    Control__SolverReport wish = CONTROL__SOLVER_REPORT__INIT;
    SET_FIELD(wish, device_bytes, needs.device_bytes);
    report(&wish);
    message_free(await_command());

    size_t size = 0;
    for (enum array array = 0; array < ARRAY_COUNT; array++)
        if (array_bytes(request, array))
            size = MAX(size, array_offset(request, array) + array_bytes(request, array));
    char *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (buffer == MAP_FAILED)
        return FAIL_ERRNO(failure, "mapping the buffer");
    for (enum array array = 0; array < ARRAY_COUNT; array++) { /* or each page would take a fault */
        size_t offset = array_offset(request, array), lead = offset % (size_t)getpagesize();
        if (array_bytes(request, array))
            madvise(buffer + offset - lead, lead + array_bytes(request, array), MADV_POPULATE_WRITE);
    }
    jm_status status = decompose_run(request, &needs, buffer, failure);
    munmap(buffer, size);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3 || strcmp(argv[1], JM_RELEASE) != 0 || !is_unix_stream(CONTROL_DESCRIPTOR)) {
        fprintf(stderr, "%s is started by a worker of jm %s\n", argv[0], JM_RELEASE);
        return SOLVER_NOT_LOADED;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    channel_open(&channel, CONTROL_DESCRIPTOR, MAX_REQUEST_BYTES);
    struct failure failure;
    jm_status status = decompose_open((int)strtol(argv[2], NULL, 10), &failure);
    while (!status) {
        Control__SolverCommand *command = await_command();
        int memfd = channel_take_descriptor(&channel);
        status = serve(command->decompose, memfd, &failure);
        close(memfd);
        message_free(command);
        if (!status)
            report(&(Control__SolverReport)CONTROL__SOLVER_REPORT__INIT);
    }
    Control__SolverReport last = CONTROL__SOLVER_REPORT__INIT;
    last.error = &ERROR_BODY(status, failure.text);
    report(&last);
    _exit(EXIT_FAILURE);
}
