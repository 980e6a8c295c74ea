#include "tests/service/inspect.h"

#include <dirent.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/session.h"

struct device_view inspect_device(const char *name) {
    static struct session session;
    Jm__Empty empty = JM__EMPTY__INIT;
    Jm__Request request = JM__REQUEST__INIT;
    request.body_case = JM__REQUEST__BODY_STATUS;
    request.status = &empty;
    Jm__Reply *reply;
    struct failure failure;
    if ((!session.rpc.socket.serial && session_open(&session, NULL, FOREVER, &failure)) ||
        session_call(&session, &request, -1, JM__REPLY__BODY_STATUS, &reply, &failure))
        errx(EXIT_FAILURE, "%s", failure.text);
    struct ucred peer = {0};
    getsockopt(session.rpc.socket.number, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});

    for (size_t i = 0; i < reply->status->n_devices; i++) {
        const Jm__DeviceStatus *device = reply->status->devices[i];
        if (strcmp(device->name, name) != 0)
            continue;
        struct device_view view = {.supervisor = peer.pid,
                                   .worker = (pid_t)device->pid,
                                   .is_running = strcmp(device->state, "running") == 0,
                                   .clients = reply->status->n_clients,
                                   .restarts = device->restarts,
                                   .jobs_done = device->usage->jobs_done,
                                   .jobs_in_flight = device->usage->jobs_in_flight,
                                   .memory = device->usage->host_memory + device->usage->device_memory};
        message_free(reply);
        return view;
    }
    errx(EXIT_FAILURE, "the daemon has no device %s", name);
}

struct device_view inspect_running_device(const char *name) {
    for (int waits = 0; waits < 6000; waits++) {
        struct device_view view = inspect_device(name);
        if (view.is_running)
            return view;
        usleep(10000);
    }
    errx(EXIT_FAILURE, "%s has had no worker for a minute", name);
}

int count_descriptors(pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        err(EXIT_FAILURE, "%s", path);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

long private_memory(pid_t pid) {
    static const char key[] = "RssAnon:";
    char path[32], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    FILE *file = fopen(path, "r");
    if (!file)
        err(EXIT_FAILURE, "%s", path);
    long kib = -1;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            kib = strtol(line + strlen(key), NULL, 10);
    fclose(file);
    if (kib < 0)
        errx(EXIT_FAILURE, "%s has no %s", path, key);
    return kib;
}
