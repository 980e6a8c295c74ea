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

static jm_status run(const Jm__Decompose *request, const struct needs *needs, int memfd,
                     struct failure *failure) {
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
    jm_status status = decompose_run(request, needs, buffer, failure);
    munmap(buffer, size);
    return status;
}

static jm_status serve(const Control__SolverCommand *command, Control__SolverReport *result,
                       struct failure *failure) {
    struct needs needs;
    if (!command->decompose->columns)
        return JM_OK;
    jm_status status = decompose_measure(command->decompose, &needs, failure);
    if (command->is_granted) {
        int memfd = channel_take_descriptor(&channel);
        status = status ? status : run(command->decompose, &needs, memfd, failure);
        close(memfd);
    } else if (!status) {
        SET_FIELD(*result, device_bytes, needs.device_bytes);
        SET_FIELD(*result, host_bytes, needs.host_bytes);
    }
    return status;
}

/* Should the library take more memory than is set aside for it, the kernel kills this process and no worker.
 */
static void die_first_for_memory(void) {
    FILE *file = fopen("/proc/self/oom_score_adj", "we");
    if (file) {
        fputs("1000", file);
        fclose(file);
    }
}

int main(int argc, char **argv) {
    if (argc != 3 || strcmp(argv[1], JM_RELEASE) != 0 || !is_unix_stream(CONTROL_DESCRIPTOR)) {
        fprintf(stderr, "%s is started by a worker of jm %s\n", argv[0], JM_RELEASE);
        return SOLVER_NOT_LOADED;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    channel_open(&channel, CONTROL_DESCRIPTOR, MAX_REQUEST_BYTES);
    die_first_for_memory();
    struct failure failure;
    jm_status opening = decompose_open((int)strtol(argv[2], NULL, 10), &failure);
    for (;;) {
        Control__SolverCommand *command = await_command();
        Control__SolverReport result = CONTROL__SOLVER_REPORT__INIT;
        jm_status status = opening ? opening : serve(command, &result, &failure);
        message_free(command);
        result.error = status ? &ERROR_BODY(status, failure.text) : NULL;
        SET_FIELD(result, is_last, opening || status == JM_ERROR_SYSTEM);
        report(&result);
    }
}
