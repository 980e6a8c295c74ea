/* A worker's life: open one device, prove its kernels, measure its rates, serve until drained. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/cgroup.h"
#include "server/log.h"
#include "server/worker/event_loop.h"
#include "server/worker/ipc/control.h"
#include "server/worker/memory/claim.h"
#include "server/worker/plan/kernel_table.h"
#include "server/worker/schedule/run.h"
#include "server/worker/startup/known_answer.h"
#include "server/worker/startup/rates.h"

static char device_name[32];
static struct device_facts facts;

void device_lost(const char *format, ...) {
    char cause[FAILURE_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    log_line(LOG_ERR, "the device is lost: %s", cause);
    _exit(1);
}

static jm_status open_accounts(const Control__Start *start, int ledger_memfd, struct failure *failure) {
    if (strcmp(start->build, JM_RELEASE) != 0)
        return FAIL(failure, JM_ERROR_UNSUPPORTED,
                    "the worker is of build %s, and the daemon of %s: restart jmd", JM_RELEASE, start->build);
    struct ledger *ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, ledger_memfd, 0);
    if (ledger == MAP_FAILED)
        return FAIL_ERRNO(failure, "mapping the ledger");
    close(ledger_memfd);
    accounts_open(ledger);
    struct budget *budget = mmap(NULL, sizeof *budget, PROT_READ | PROT_WRITE, MAP_SHARED, start->budget, 0);
    if (budget == MAP_FAILED)
        return FAIL_ERRNO(failure, "mapping the memory budget");
    close(start->budget);
    claims_open(budget, start->watches, start->holder, start->admits_many);
    return JM_OK;
}

static jm_status open_device(const Control__Start *start, Control__Ready *ready, struct failure *failure) {
    failure_set(failure, JM_ERROR_NOT_FOUND, "there is no device %s", device_name);
    ready->device_count = backend.count(failure);
    if (start->index >= ready->device_count)
        return JM_ERROR_NOT_FOUND;
    struct device_settings settings = {(int)start->index, (int)start->threads,
                                       *start->cache_folder ? start->cache_folder : NULL};
    jm_status status = backend.open(&settings, &facts, failure);
    if (status || (status = table_open(&facts, device_name, failure)))
        return status;
    limits = limits_choose(start, &facts, usable_memory(),
                           strcmp(backend.kind, "cpu") == 0 ? 0 : ready->device_count);
    status = prove_kernels(&facts, failure);
    if (!(ready->device = table_describe()))
        return FAIL_NO_MEMORY(failure);
    if (status)
        ready->device->note = failure->text;
    else
        rates_find(&facts, start->earlier, ready->device);
    SET_FIELD(*ready, threads, facts.threads);
    SET_FIELD(*ready, is_exclusive, facts.is_exclusive);
    return status;
}

static void close_device(void) {
    control_close_all();
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    runs_advance();
    while (!background_are_done()) {
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
        runs_advance();
        nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
    }
    backend.close();
}

int main(void) {
    /* The supervisor decides when a worker stops; a terminal's signals reach the whole process group. */
    const int ignored[] = {SIGPIPE, SIGXFSZ, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++)
        signal(ignored[i], SIG_IGN);

    struct failure failure;
    const Control__Start *start;
    int ledger_memfd;
    if (control_await_start(&start, &ledger_memfd, &failure)) {
        if (failure.code != JM_ERROR_NO_DAEMON)
            log_line(LOG_ERR, "%s", failure.text);
        return 2;
    }
    snprintf(device_name, sizeof device_name, "%s:%u", backend.kind, start->index);
    log_open(device_name, (int)start->log_level);

    Control__Ready ready = CONTROL__READY__INIT;
    jm_status status = open_accounts(start, ledger_memfd, &failure);
    if (!status && !(status = loop_open(&failure))) {
        background_open();
        status = open_device(start, &ready, &failure);
    }
    ready.error = status ? failure.text : NULL;
    control_report_ready(&ready);
    if (status)
        _exit(0); /* the report has the cause; another status would be logged as a second failure */
    if (control_follow(&failure))
        device_lost("%s", failure.text);
    loop_run();
    close_device();
    return 0;
}
