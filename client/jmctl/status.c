/* jmctl status and jmctl rescan, which ask the daemon what libjm does not. */
#include <inttypes.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "client/jmctl/command.h"
#include "client/jmctl/prometheus.h"
#include "client/lib/session.h"

static const char *const status_help[] = {
    "Usage: jmctl status [--json | --prometheus] [--watch]\n",
    "Shows each device and client: memory, jobs, device time, and failures by cause. Only root and the\n"
    "daemon's owner see other users' clients.\n",
    "  --json         print JSON, on one line\n"
    "  --prometheus   print metrics in Prometheus's text format\n"
    "  --watch        refresh every second, until Ctrl-C\n",
    "Examples:\n"
    "  jmctl status --watch\n"
    "  jmctl status --json | jq .jobs.failed\n"
    "  jmctl status --prometheus > jm.tmp && mv jm.tmp jm.prom\n",
    NULL};

static const char *const rescan_help[] = {
    "Usage: jmctl rescan\n",
    "Makes the daemon look for devices again and rebuild its cached inventory, and lists what it found.\n"
    "Only root and the daemon's owner may do this.\n",
    "Examples:\n"
    "  sudo jmctl rescan    after adding a device or changing its driver\n",
    NULL};

enum { JSON = 256, PROMETHEUS, WATCH };

struct view {
    bool json, prometheus, watch;
};

static jm_status take_option(void *settings, int option, __attribute__((unused)) char *value,
                             struct failure *failure) {
    struct view *view = settings;
    view->json |= option == JSON;
    view->prometheus |= option == PROMETHEUS;
    view->watch |= option == WATCH;
    return view->json && view->prometheus ? INVALID("give --json or --prometheus, not both") : JM_OK;
}

static jm_status ask(Jm__Request__BodyCase question, Jm__Reply__BodyCase expected, Jm__Reply **reply,
                     struct failure *failure) {
    struct session session;
    jm_status status = opening_status(session_open(&session, NULL, SILENCE_MS * MILLISECOND, failure));
    if (status)
        return status;
    Jm__Request request = empty_request(question);
    status = unless_silent(session_call(&session, &request, -1, expected, reply, failure));
    session_close(&session);
    return status;
}

/* The protocol makes every field optional; what follows relies on these. */
static bool is_complete(const Jm__Status *status) {
    for (size_t i = 0; i < status->n_devices; i++)
        if (!status->devices[i]->name || !status->devices[i]->state || !status->devices[i]->usage)
            return false;
    for (size_t i = 0; i < status->n_clients; i++)
        if (!status->clients[i]->usage)
            return false;
    return status->total;
}

static uint64_t jobs_failed(const Jm__Usage *usage) {
    uint64_t count = 0;
    for (size_t i = 0; i < usage->n_failures; i++)
        count += usage->failures[i]->count;
    return count;
}

/* JSON */

static json_t *with_usage(json_t *object, const Jm__Usage *usage) {
    json_t *causes = json_object();
    for (size_t i = 0; i < usage->n_failures; i++)
        causes = json_with(causes, status_name((jm_status)usage->failures[i]->code),
                           json_integer((json_int_t)usage->failures[i]->count));
    object = json_with(object, "jobs",
                       json_pack("{sI sI sI sI}", "done", (json_int_t)usage->jobs_done, "merged",
                                 (json_int_t)usage->jobs_merged, "failed", (json_int_t)jobs_failed(usage),
                                 "in_flight", (json_int_t)usage->jobs_in_flight));
    object = json_with(object, "failures", causes);
    object = json_with(object, "memory_used", json_integer((json_int_t)usage->device_memory));
    object = json_with(object, "host_memory_used", json_integer((json_int_t)usage->host_memory));
    return json_with(object, "device_seconds", json_real((double)usage->device_ns / 1e9));
}

static json_t *device_json(const Jm__DeviceStatus *device) {
    return with_usage(json_pack("{ss ss sI sI}", "name", device->name, "state", device->state, "pid",
                                (json_int_t)device->pid, "restarts", (json_int_t)device->restarts),
                      device->usage);
}

static json_t *client_json(const Jm__ClientStatus *client) {
    json_t *devices = json_array();
    for (size_t i = 0; i < client->n_devices; i++)
        devices = json_append(devices, json_string(client->devices[i]));
    return with_usage(json_pack("{sI sI sI so}", "id", (json_int_t)client->id, "uid", (json_int_t)client->uid,
                                "pid", (json_int_t)client->pid, "devices", devices),
                      client->usage);
}

static json_t *status_json(const Jm__Status *status) {
    json_t *devices = json_array(), *clients = json_array();
    for (size_t i = 0; i < status->n_devices; i++)
        devices = json_append(devices, device_json(status->devices[i]));
    for (size_t i = 0; i < status->n_clients; i++)
        clients = json_append(clients, client_json(status->clients[i]));
    json_t *all = with_usage(json_object(), status->total);
    return json_with(json_with(all, "devices", devices), "clients", clients);
}

/* Text */

static void print_causes(const Jm__Usage *usage) {
    for (size_t i = 0; i < usage->n_failures; i++)
        printf("%s%" PRIu64 " %s", i ? ", " : " (", usage->failures[i]->count,
               status_name((jm_status)usage->failures[i]->code));
    puts(usage->n_failures ? ")" : "");
}

#define USAGE_HEADING "     MEMORY  HOST MEMORY  DEVICE TIME  IN FLIGHT       DONE  FAILED"

static void print_usage(const Jm__Usage *usage) {
    char memory[QUANTITY_TEXT], host_memory[QUANTITY_TEXT], time[QUANTITY_TEXT];
    printf(" %10s %12s %12s %10" PRIu64 " %10" PRIu64 " %7" PRIu64, bytes_text(usage->device_memory, memory),
           bytes_text(usage->host_memory, host_memory), seconds_text((double)usage->device_ns / 1e9, time),
           usage->jobs_in_flight, usage->jobs_done, jobs_failed(usage));
    print_causes(usage);
}

static void print_client(const Jm__ClientStatus *client) {
    char uid[16], devices[128] = "-";
    snprintf(uid, sizeof uid, "%" PRIu32, client->uid);
    const struct passwd *user = getpwuid(client->uid);
    for (size_t i = 0, used = 0; i < client->n_devices && used < sizeof devices; i++)
        used += snprintf(devices + used, sizeof devices - used, "%s%s", i ? "," : "", client->devices[i]);
    printf("%-8" PRIu64 " %-10s %7" PRIu32 "  %-8s", client->id, user ? user->pw_name : uid, client->pid,
           devices);
    print_usage(client->usage);
}

static void print_status(const Jm__Status *status) {
    printf("Jobs: %" PRIu64 " in flight, %" PRIu64 " done, %" PRIu64 " failed", status->total->jobs_in_flight,
           status->total->jobs_done, jobs_failed(status->total));
    print_causes(status->total);
    puts("\nDEVICE   STATE          PID  RESTARTS" USAGE_HEADING);
    for (size_t i = 0; i < status->n_devices; i++) {
        const Jm__DeviceStatus *device = status->devices[i];
        printf("%-8s %-10s %7" PRIu32 " %9" PRIu32, device->name, device->state, device->pid,
               device->restarts);
        print_usage(device->usage);
    }
    puts(status->n_clients ? "\nCLIENT   USER           PID  DEVICES " USAGE_HEADING : "\nNo clients.");
    for (size_t i = 0; i < status->n_clients; i++)
        print_client(status->clients[i]);
}

static jm_status show(const struct view *view, struct failure *failure) {
    Jm__Reply *reply;
    jm_status status = ask(JM__REQUEST__BODY_STATUS, JM__REPLY__BODY_STATUS, &reply, failure);
    if (status)
        return status;
    if (view->watch && !view->json && isatty(STDOUT_FILENO))
        fputs("\033[H\033[J", stdout);
    if (!is_complete(reply->status))
        status = FAIL(failure, JM_ERROR_PROTOCOL, "the daemon's status is incomplete");
    else if (view->json)
        status = print_json(status_json(reply->status), failure);
    else if (view->prometheus)
        print_prometheus(reply->status);
    else
        print_status(reply->status);
    message_free(reply);
    return status;
}

static void stop_watching(__attribute__((unused)) int number) {
    _exit(EXIT_DONE);
}

static jm_status watch(const struct view *view, struct failure *failure) {
    signal(SIGINT, stop_watching);
    for (;;) {
        jm_status status = show(view, failure);
        if (status)
            return status;
        if ((!view->json && putchar('\n') == EOF) || fflush(stdout) == EOF)
            return FAIL_ERRNO(failure, "writing to standard output");
        sleep(1);
    }
}

int status_command(int argc, char **argv) {
    static const struct option options[] = {{"json", no_argument, NULL, JSON},
                                            {"prometheus", no_argument, NULL, PROMETHEUS},
                                            {"watch", no_argument, NULL, WATCH},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    static const struct syntax syntax = {"status", status_help, options, take_option, false};
    struct view view = {0};
    struct failure failure;
    jm_status status = parse_arguments(&syntax, argc, argv, &view, &failure);
    if (!status)
        status = view.watch ? watch(&view, &failure) : show(&view, &failure);
    return finish(status, &failure);
}

int rescan_command(int argc, char **argv) {
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    static const struct syntax syntax = {"rescan", rescan_help, options, NULL, false};
    struct failure failure;
    Jm__Reply *reply;
    jm_status status = parse_arguments(&syntax, argc, argv, NULL, &failure);
    if (!status)
        status = ask(JM__REQUEST__BODY_RESCAN, JM__REPLY__BODY_INVENTORY, &reply, &failure);
    if (status)
        return finish(status, &failure);
    size_t count = reply->inventory->n_devices;
    printf("Found %zu device%s.\n", count, count == 1 ? "" : "s");
    for (size_t i = 0; i < count; i++) {
        const Jm__Device *device = reply->inventory->devices[i];
        printf("%-8s %s\n", device->name ? device->name : "", device->model ? device->model : "");
    }
    message_free(reply);
    return EXIT_DONE;
}
