/* jmd: the supervisor's life, from finding the devices to draining them. */
#include <stdlib.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "proto/arithmetic.h"
#include "proto/standard.h"
#include "server/log.h"
#include "server/supervisor/connections.h"
#include "server/supervisor/inventory.h"
#include "server/supervisor/listener.h"
#include "server/supervisor/options.h"
#include "server/supervisor/requests.h"

enum {
    PATIENCE_MS = 30000, /* with the first scan, at most; then the devices that are ready are served */
    LAST_WAIT_MS = 2000, /* for a killed worker, which a hung driver may keep from dying */
    SIGNAL_STATUS = 128
};

static enum { STARTING, SERVING, STOPPING } phase;
static int exit_status;
static struct process command;
static uv_timer_t phase_timer, watchdog_timer;

/* What systemd has set up around a command is the command's to answer. */
static void notify(const char *state) {
    if (!options.command)
        sd_notify(false, state);
}

static void feed_watchdog(uv_timer_t *timer) {
    (void)timer;
    notify("WATCHDOG=1");
}

static void start_watchdog(void) {
    uint64_t microseconds;
    if (options.command || sd_watchdog_enabled(true, &microseconds) <= 0)
        return;
    uv_timer_init(uv_default_loop(), &watchdog_timer);
    uv_timer_start(&watchdog_timer, feed_watchdog, 0, microseconds / 3000 + 1);
}

static void leave_loop(uv_timer_t *timer) {
    (void)timer;
    uv_stop(uv_default_loop());
}

static void stop(int status) {
    phase = STOPPING;
    exit_status = status;
    notify("STOPPING=1");
    listener_close();
    inventory_stop();
    uv_timer_start(&phase_timer, leave_loop, options.drain_ms + LAST_WAIT_MS, 0);
}

static void on_idle(void) {
    if (phase != SERVING)
        return;
    log_line(LOG_INFO, "stopping, for want of clients");
    stop(EXIT_SUCCESS);
}

static void on_command_ended(struct process *process, int status) {
    (void)process;
    stop(WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_STATUS + WTERMSIG(status));
}

static jm_status start_command(struct failure *failure) {
    char absolute[PATH_MAX];
    const char *path = listener_path();
    if (setenv("JM_SOCKET", *path != '/' && realpath(path, absolute) ? absolute : path, true))
        return FAIL_NO_MEMORY(failure);
    command.ended = on_command_ended;
    return process_start_command(&command, options.command, failure);
}

static void start_serving(uv_timer_t *timer) {
    uv_timer_stop(timer);
    struct device *listed[MAX_DEVICES];
    struct failure failure;
    if (!inventory_list(listed) && !inventory_is_scanning()) {
        log_line(LOG_ERR, "there is no device to serve");
        stop(options.devices ? EXIT_USAGE : EXIT_FAILURE);
    } else if (options.command && start_command(&failure)) {
        log_line(LOG_ERR, "%s", failure.text);
        stop(EXIT_FAILURE);
    } else {
        phase = SERVING;
        listener_start();
        requests_start();
        clients_resume();
        clients_watch_for_idle(on_idle);
        log_line(LOG_INFO, "jm %s is serving at %s", JM_RELEASE, listener_path());
        notify("READY=1");
    }
}

static void lose_patience(uv_timer_t *timer) {
    inventory_warn_of_slow_starts();
    start_serving(timer);
}

/* On demand, the daemon runs beside a program that may open a GPU itself as soon as it starts. */
static bool may_serve(void) {
    return options.on_demand ? !inventory_is_incomplete() && !inventory_locks_others_out()
                             : !inventory_is_unknown();
}

static void on_devices_changed(void) {
    inventory_update();
    clients_resume();
    if (phase == STARTING && may_serve())
        start_serving(&phase_timer);
    if (phase == STOPPING && !inventory_has_workers())
        uv_stop(uv_default_loop());
}

static void on_signal(int number, bool from_keyboard) {
    if (command.pid) {
        /* The terminal has sent its own signals to the command too. */
        if (!from_keyboard)
            process_signal(&command, number);
    } else if (number == SIGUSR1 || number == SIGUSR2) {
        return;
    } else if (phase != STOPPING) {
        log_line(LOG_INFO, "stopping");
        stop(options.command ? SIGNAL_STATUS + number : EXIT_SUCCESS);
    } else {
        inventory_kill_workers();
        uv_timer_start(&phase_timer, leave_loop, LAST_WAIT_MS, 0);
    }
}

int main(int count, char **arguments) {
    options_parse(count, arguments);
    standard_fill();
    log_open("jmd", options.log_level);
    uv_loop_t *loop = uv_default_loop();
    struct failure failure = {JM_ERROR_SYSTEM, "cannot start the event loop"};
    if (!loop || process_setup(on_signal, &failure) || listener_open(&failure)) {
        log_line(LOG_ERR, "%s", failure.text);
        listener_close();
        return failure.code == JM_ERROR_INVALID ? EXIT_USAGE : EXIT_FAILURE;
    }
    start_watchdog();
    devices_setup(on_devices_changed);
    inventory_setup();
    uv_timer_init(loop, &phase_timer);
    uv_timer_start(&phase_timer, lose_patience, MIN(options.start_ms / 4, PATIENCE_MS), 0);
    /* Clients take a silent daemon for a stopped one. On demand, the first answer lets a program start. */
    if (!options.on_demand)
        listener_start();
    uv_run(loop, UV_RUN_DEFAULT);
    return exit_status;
}
