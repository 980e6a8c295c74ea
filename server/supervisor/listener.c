#include "server/supervisor/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>
#include <uv.h>

#include "server/supervisor/connections.h"
#include "server/supervisor/options.h"

enum { PATH_BYTES = sizeof((struct sockaddr_un *)0)->sun_path, ACCEPTS_PER_TURN = 32, PAUSE_MS = 20 };

static const char system_socket[] = "/run/jm/jm.sock";

static struct sockaddr_un address = {.sun_family = AF_UNIX};
static char private_folder[PATH_BYTES], lock_path[PATH_BYTES + sizeof ".lock"];
static int listener = -1, lock = -1;
static int spare = -1; /* given up to tell a client that there are no more descriptors */
static bool bound;
static uv_poll_t listener_poll;
static uv_timer_t pause_timer;

const char *listener_path(void) {
    return address.sun_path;
}

static jm_status set_path(const char *first, const char *second, struct failure *failure) {
    if (snprintf(address.sun_path, PATH_BYTES, "%s%s", first, second) >= PATH_BYTES)
        return FAIL(failure, JM_ERROR_INVALID, "a socket's path takes at most %d bytes, unlike %s%s",
                    PATH_BYTES - 1, first, second);
    return JM_OK;
}

static jm_status choose_private_path(struct failure *failure) {
    const char *temporary = getenv("TMPDIR");
    if (!temporary || *temporary != '/' || strlen(temporary) + sizeof "/jm-XXXXXX/jm.sock" > PATH_BYTES)
        temporary = "/tmp";
    snprintf(private_folder, sizeof private_folder, "%s/jm-XXXXXX", temporary);
    if (mkdtemp(private_folder))
        return set_path(private_folder, "/jm.sock", failure);
    *private_folder = '\0';
    return FAIL(failure, JM_ERROR_SYSTEM, "cannot make a folder in %s: %m", temporary);
}

static jm_status choose_path(struct failure *failure) {
    if (options.command && !options.socket)
        return choose_private_path(failure);
    const char *asked = options.socket ? options.socket : getenv("JM_SOCKET");
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    jm_status status = asked && *asked       ? set_path(asked, "", failure)
                       : runtime && *runtime ? set_path(runtime, "/jm/jm.sock", failure)
                                             : set_path(system_socket, "", failure);
    struct sockaddr_un copy = address;
    if (!status)
        mkdir(dirname(copy.sun_path), 0755);
    return status;
}

static jm_status refuse_second_daemon(struct failure *failure) {
    return FAIL(failure, JM_ERROR_BUSY, "a daemon already serves %s", address.sun_path);
}

/* The lock settles a race between two daemons; connecting finds a socket that systemd holds. */
static jm_status claim_path(struct failure *failure) {
    const char *path = address.sun_path;
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    int file = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return FAIL(failure, JM_ERROR_SYSTEM, "cannot serve at %s: %m; choose a place with --socket", path);
    if (flock(file, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        close(file);
        return refuse_second_daemon(failure);
    }
    lock = file;

    struct stat existing;
    if (lstat(path, &existing))
        return JM_OK;
    if (!S_ISSOCK(existing.st_mode))
        return FAIL(failure, JM_ERROR_INVALID, "%s exists, and is not a socket", path);
    if (connect(listener, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN)
        return refuse_second_daemon(failure);
    if (errno != ECONNREFUSED || unlink(path))
        return FAIL(failure, JM_ERROR_SYSTEM, "cannot replace the socket %s: %m", path);
    return JM_OK;
}

/* Nobody can connect before listen(), so the mode is set in time. */
static jm_status set_access(struct failure *failure) {
    const char *path = address.sun_path;
    const char *name = options.group ? options.group : strcmp(path, system_socket) == 0 ? "jm" : NULL;
    const struct group *group = name ? getgrnam(name) : NULL;
    if (options.group && !group)
        return FAIL(failure, JM_ERROR_INVALID, "there is no group '%s'", name);
    if (group && (lchown(path, -1, group->gr_gid) || (*private_folder && chmod(private_folder, 0711))))
        return FAIL(failure, JM_ERROR_SYSTEM, "cannot give %s to the group %s: %m", path, name);
    if (chmod(path, group ? 0660 : 0600))
        return FAIL(failure, JM_ERROR_SYSTEM, "cannot set the mode of %s: %m", path);
    return JM_OK;
}

static jm_status bind_own(struct failure *failure) {
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return FAIL_ERRNO(failure, "making a socket");
    jm_status status = choose_path(failure);
    if (status || (status = claim_path(failure)))
        return status;
    bound = bind(listener, (struct sockaddr *)&address, sizeof address) == 0;
    if (bound && (status = set_access(failure)))
        return status;
    if (!bound || listen(listener, SOMAXCONN))
        return FAIL(failure, JM_ERROR_SYSTEM, "cannot serve at %s: %m", address.sun_path);
    return JM_OK;
}

static jm_status adopt_activated(int count, struct failure *failure) {
    if (count != 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0)
        return FAIL(failure, JM_ERROR_INVALID, "systemd must pass one listening Unix stream socket");
    listener = SD_LISTEN_FDS_START;
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address - 1});
    return JM_OK;
}

jm_status listener_open(struct failure *failure) {
    int activated = options.command ? 0 : sd_listen_fds(true);
    jm_status status = activated > 0 ? adopt_activated(activated, failure) : bind_own(failure);
    if (status)
        return status;
    struct stat file;
    options.admits_many = stat(address.sun_path, &file) || file.st_mode & (S_IWGRP | S_IWOTH);
    int error = uv_poll_init(uv_default_loop(), &listener_poll, listener);
    if (error)
        return FAIL(failure, JM_ERROR_SYSTEM, "polling the socket: %s", uv_strerror(error));
    uv_timer_init(uv_default_loop(), &pause_timer);
    return JM_OK;
}

static void resume(uv_timer_t *timer) {
    (void)timer;
    listener_start();
}

static void shed_one(void) {
    close(spare);
    spare = -1;
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct failure why;
    failure_set(&why, JM_ERROR_LIMIT, "the daemon has run out of descriptors");
    if (socket >= 0)
        client_turn_away(socket, &why);
}

static void accept_clients(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    for (int turn = 0; turn < ACCEPTS_PER_TURN; turn++) {
        int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (socket >= 0) {
            client_admit(socket);
            continue;
        }
        if (errno == EAGAIN)
            return;
        if ((errno == EMFILE || errno == ENFILE) && spare >= 0)
            shed_one();
        /* The socket is still readable, and the loop would spin. */
        uv_poll_stop(poll);
        uv_timer_start(&pause_timer, resume, PAUSE_MS, 0);
        return;
    }
}

void listener_start(void) {
    if (spare < 0)
        spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
    uv_poll_start(&listener_poll, UV_READABLE, accept_clients);
}

void listener_close(void) {
    if (listener < 0)
        return;
    if (pause_timer.loop) {
        uv_timer_stop(&pause_timer);
        uv_poll_stop(&listener_poll);
    }
    if (bound)
        unlink(address.sun_path);
    if (lock >= 0) {
        unlink(lock_path);
        close(lock);
    }
    if (*private_folder)
        rmdir(private_folder);
    close(listener);
    listener = -1;
}
