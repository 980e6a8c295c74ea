#include "client/jmctl/prometheus.h"

#include <inttypes.h>
#include <stdio.h>

#include "proto/types.h"

enum measure { DONE, MERGED, FAILED, IN_FLIGHT, MEMORY, HOST_MEMORY, BUSY_TIME, UP, RESTARTS };

struct metric {
    const char *name, *type, *help;
};

static const struct metric metrics[] = {
    [DONE] = {"jobs_done_total", "counter", "Jobs finished"},
    [MERGED] = {"jobs_merged_total", "counter", "Jobs that ran as one with others"},
    [FAILED] = {"jobs_failed_total", "counter", "Jobs refused, failed, cancelled or aborted"},
    [IN_FLIGHT] = {"jobs_in_flight", "gauge", "Jobs queued or running"},
    [MEMORY] = {"memory_bytes", "gauge", "Memory in device buffers"},
    [HOST_MEMORY] = {"host_memory_bytes", "gauge", "Memory in host buffers"},
    [BUSY_TIME] = {"busy_seconds_total", "counter", "Device time used"},
    [UP] = {"worker_up", "gauge", "Whether a worker is running"},
    [RESTARTS] = {"restarts_total", "counter", "Restarts of the worker"},
};

/* The whole daemon, or one device or client. */
struct subject {
    const char *prefix;
    const Jm__Usage *usage;
    const Jm__DeviceStatus *device;
    const Jm__ClientStatus *client;
};

static void print_escaped(const char *text) {
    for (; *text; text++) {
        if (*text == '\\' || *text == '"' || *text == '\n')
            putchar('\\');
        putchar(*text == '\n' ? 'n' : *text);
    }
}

static void print_series(const struct subject *subject, enum measure measure, const char *cause) {
    printf("%s%s", subject->prefix, metrics[measure].name);
    const Jm__ClientStatus *client = subject->client;
    if (subject->device) {
        fputs("{device=\"", stdout);
        print_escaped(subject->device->name);
        putchar('"');
    } else if (client) {
        printf("{client=\"%" PRIu64 "\",uid=\"%" PRIu32 "\",pid=\"%" PRIu32 "\"", client->id, client->uid,
               client->pid);
    }
    bool has_labels = subject->device || client;
    if (cause)
        printf("%ccause=\"%s\"", has_labels ? ',' : '{', cause);
    fputs(has_labels || cause ? "} " : " ", stdout);
}

/* The daemon's own counters are there from zero, so that a first failure shows as an increase. */
static void print_failures(const struct subject *subject) {
    for (jm_status cause = JM_ERROR_INVALID; (int)cause < STATUS_END; cause++) {
        uint64_t count = 0;
        for (size_t i = 0; i < subject->usage->n_failures; i++)
            if ((jm_status)subject->usage->failures[i]->code == cause)
                count += subject->usage->failures[i]->count;
        if (count || !(subject->device || subject->client)) {
            print_series(subject, FAILED, status_name(cause));
            printf("%" PRIu64 "\n", count);
        }
    }
}

static void print_samples(const struct subject *subject, enum measure measure) {
    if (measure == FAILED) {
        print_failures(subject);
        return;
    }
    const Jm__Usage *usage = subject->usage;
    const uint64_t values[] = {[DONE] = usage->jobs_done,
                               [MERGED] = usage->jobs_merged,
                               [IN_FLIGHT] = usage->jobs_in_flight,
                               [MEMORY] = usage->device_memory,
                               [HOST_MEMORY] = usage->host_memory,
                               [UP] = subject->device && subject->device->pid,
                               [RESTARTS] = subject->device ? subject->device->restarts : 0};
    print_series(subject, measure, NULL);
    if (measure == BUSY_TIME)
        printf("%.9f\n", (double)usage->device_ns / 1e9);
    else
        printf("%" PRIu64 "\n", values[measure]);
}

static void print_heading(const char *prefix, enum measure measure) {
    const struct metric *metric = &metrics[measure];
    printf("# HELP %s%s %s.\n# TYPE %s%s %s\n", prefix, metric->name, metric->help, prefix, metric->name,
           metric->type);
}

void print_prometheus(const Jm__Status *status) {
    static const char all[] = "jm_", device[] = "jm_device_", client[] = "jm_client_";
    for (enum measure measure = DONE; measure <= BUSY_TIME; measure++) {
        print_heading(all, measure);
        print_samples(&(struct subject){all, .usage = status->total}, measure);
    }
    for (enum measure measure = DONE; measure <= RESTARTS; measure++) {
        print_heading(device, measure);
        for (size_t i = 0; i < status->n_devices; i++)
            print_samples(&(struct subject){device, status->devices[i]->usage, .device = status->devices[i]},
                          measure);
    }
    for (enum measure measure = DONE; measure <= BUSY_TIME; measure++) {
        print_heading(client, measure);
        for (size_t i = 0; i < status->n_clients; i++)
            print_samples(&(struct subject){client, status->clients[i]->usage, .client = status->clients[i]},
                          measure);
    }
}
