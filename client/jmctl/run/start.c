/* jmctl start: what jm_connect_or_start runs when it finds no daemon. */
#include <stdlib.h>

#include "client/jmctl/command.h"
#include "client/jmctl/run/shared_daemon.h"
#include "proto/standard.h"

static const char *const help[] = {
    "Usage: jmctl start [--cores-of PID]\n\n"
    "Starts a private daemon, unless it runs, and prints its socket. Python does this at its first call.\n"
    "It serves this user's processes that are in the same batch job, or in none, and see the same GPUs.\n"
    "They use it when JM_SOCKET is unset and no other daemon answers.\n\n"
    "  --cores-of PID        give it the cores of that process, and not of this one\n"
    "  JM_IDLE_SECONDS=N     it ends when it has had no client for this long (60)\n\n"
    "Examples:\n"
    "  jmctl start && jmctl query\n",
    NULL};

static jm_status take_launcher(void *launcher, int option, char *value, struct failure *failure) {
    (void)option;
    return parse_count("--cores-of", value, INT32_MAX, launcher, failure);
}

int start_command(int argc, char **argv) {
    static const struct option options[] = {
        {"cores-of", required_argument, NULL, 'c'}, {"help", no_argument, NULL, 'h'}, {0}};
    static const struct syntax syntax = {"start", help, options, take_launcher, false};
    struct failure failure;
    uint32_t launcher = 0;
    const char *idle_seconds = getenv("JM_IDLE_SECONDS");
    standard_fill();
    jm_status status = parse_arguments(&syntax, argc, argv, &launcher, &failure);
    if (!status)
        status = shared_daemon_start(idle_seconds ? idle_seconds : "60", (pid_t)launcher, &failure);
    return finish(status, &failure);
}
