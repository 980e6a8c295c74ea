/* The ranks meet in a folder named after their job, and each holds a shared lock on it. A keeper process
 * starts jmd and waits for the exclusive lock; then it stops jmd and removes the folder. A daemon that ends
 * when idle is not stopped, and its folder is locked only while it starts. */
#include "client/jmctl/run/shared_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/private_daemon.h"
#include "client/lib/session.h"
#include "proto/clock.h"
#include "proto/hash.h"

enum { RETRY_MS = 2, LIFE_SIGN = STDERR_FILENO + 1 };

#define SILENCE_NS SECOND

/* Lower descriptors are the program's: its streams, even closed ones, and those that a script redirects. */
enum { FIRST_SPARE_DESCRIPTOR = 10 };

static const char log_name[] = "log";

struct meeting {
    char jmd[PATH_MAX], folder[PRIVATE_FOLDER_BYTES], socket[SOCKET_PATH_BYTES];
    const char *idle_seconds; /* after which the daemon ends, or NULL */
    pid_t launcher;           /* of a parallel job, or 0 */
    int lock;                 /* the folder */
    int log;                  /* jmd's messages; its lock lets one rank at a time start a daemon */
};

jm_status find_beside(const char *file, const char *name, char path[PATH_MAX], struct failure *failure) {
    if (!realpath(file, path))
        return FAIL_ERRNO(failure, file);
    char *end = strrchr(path, '/') + 1;
    snprintf(end, (size_t)(path + PATH_MAX - end), "%s", name);
    return access(path, R_OK) ? FAIL_ERRNO(failure, path) : JM_OK;
}

bool daemon_answers(void) {
    struct session session;
    struct failure ignored;
    if (session_open(&session, NULL, SILENCE_NS, &ignored))
        return false;
    char idling[SOCKET_PATH_BYTES];
    bool may_end = find_private_socket(idling) && strcmp(idling, session.address.sun_path) == 0;
    session_close(&session);
    return !may_end;
}

/* One that has been stopped counts: no other could take its socket, and libjmblas does without it. */
static bool has_daemon(const struct meeting *meeting, uint64_t silence_ns) {
    struct session session;
    struct failure ignored;
    jm_status status = session_open(&session, meeting->socket, silence_ns, &ignored);
    if (!status)
        session_close(&session);
    return status != JM_ERROR_NO_DAEMON;
}

/* The program inherits this descriptor, and with it the lock. */
static int open_folder(const char *path) {
    int opened = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (opened < 0)
        return -1;
    int moved = fcntl(opened, F_DUPFD, FIRST_SPARE_DESCRIPTOR);
    close(opened);
    return moved;
}

/* JM_PENDING if an earlier keeper removed the folder meanwhile. */
static jm_status enter(struct meeting *meeting, struct failure *failure) {
    if (mkdir(meeting->folder, 0700) && errno != EEXIST)
        return FAIL_ERRNO(failure, meeting->folder);
    int folder = meeting->lock = open_folder(meeting->folder);
    struct stat about;
    if (folder >= 0 && (fstat(folder, &about) || !is_private_folder(&about))) {
        close(folder);
        return FAIL(failure, JM_ERROR_SYSTEM, "%s exists, and is not private to this user", meeting->folder);
    }
    if (folder >= 0 && flock(folder, LOCK_SH) == 0) {
        meeting->log = openat(folder, log_name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (meeting->log >= 0)
            return JM_OK;
    }
    jm_status status = errno == ENOENT ? JM_PENDING : FAIL_ERRNO(failure, meeting->folder);
    if (folder >= 0)
        close(folder);
    return status;
}

static _Noreturn void become_daemon(const struct meeting *meeting) {
    /* A rank may be bound to one core, but the daemon serves them all. */
    cpu_set_t cores;
    if (meeting->launcher && sched_getaffinity(meeting->launcher, sizeof cores, &cores) == 0)
        sched_setaffinity(0, sizeof cores, &cores);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    unsetenv("NOTIFY_SOCKET"); /* the program may be a service, for which jmd must not speak */
    execl(meeting->jmd, meeting->jmd, "--on-demand", "--socket", meeting->socket,
          meeting->idle_seconds ? "--exit-idle" : NULL, meeting->idle_seconds, (char *)NULL);
    fprintf(stderr, "cannot run %s: %m\n", meeting->jmd);
    _exit(EXIT_FAILURE);
}

/* It keeps none of the rank's descriptors, since a launcher waits for those to close. */
static _Noreturn void become_keeper(const struct meeting *meeting, int life_sign) {
    life_sign = fcntl(life_sign, F_DUPFD, LIFE_SIGN);
    char log_path[sizeof meeting->folder + sizeof log_name];
    snprintf(log_path, sizeof log_path, "%s/%s", meeting->folder, log_name);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(open(log_path, O_WRONLY | O_APPEND | O_TRUNC), STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    dup2(life_sign, LIFE_SIGN);
    closefrom(LIFE_SIGN + 1);
    int folder = open(meeting->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    pid_t daemon = fork();
    if (daemon == 0)
        become_daemon(meeting);
    close(LIFE_SIGN);
    if (daemon > 0 && !meeting->idle_seconds) {
        flock(folder, LOCK_EX);
        kill(daemon, SIGTERM);
        kill(daemon, SIGCONT);
    }
    if (daemon > 0)
        waitpid(daemon, NULL, 0);
    flock(folder, LOCK_EX);
    struct stat about;
    /* A later daemon has a keeper of its own, which may even have been here first. */
    if (fstat(folder, &about) == 0 && about.st_nlink && !has_daemon(meeting, MILLISECOND)) {
        unlinkat(folder, PRIVATE_SOCKET, 0); /* a daemon that was killed leaves these */
        unlinkat(folder, PRIVATE_SOCKET ".lock", 0);
        unlinkat(folder, log_name, 0);
        rmdir(meeting->folder);
    }
    _exit(EXIT_SUCCESS);
}

static jm_status report_log(const struct meeting *meeting, struct failure *failure) {
    char text[FAILURE_TEXT / 2];
    ssize_t length = pread(meeting->log, text, sizeof text, 0);
    return FAIL(failure, JM_ERROR_NO_DAEMON, "a private daemon did not start: %.*s",
                length > 0 ? (int)length - 1 : 0, text);
}

/* Like fork, but makes an orphan in a session of its own, so the program finds no child that it did not
 * start. */
static pid_t fork_orphan(void) {
    pid_t parent = fork();
    if (parent == 0) {
        if (fork() != 0)
            _exit(EXIT_SUCCESS);
        setsid();
    } else if (parent > 0) {
        waitpid(parent, NULL, 0);
    }
    return parent;
}

/* The program may close the descriptor that it inherits, so an orphan holds the lock too while it lives. */
static void hold_lock_for_life(int lock) {
    enum { RANK = STDERR_FILENO + 1, LOCK };
    int rank = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (rank < 0)
        return;
    if (fork_orphan() == 0) {
        dup2(rank, RANK);
        dup2(lock, LOCK);
        closefrom(LOCK + 1);
        for (int stream = 0; stream < RANK; stream++)
            close(stream);
        poll(&(struct pollfd){.fd = RANK, .events = POLLIN}, 1, -1);
        _exit(EXIT_SUCCESS);
    }
    close(rank);
}

static jm_status start_daemon(const struct meeting *meeting, struct failure *failure) {
    int life_sign[2]; /* only jmd holds the write end */
    if (pipe(life_sign))
        return FAIL_ERRNO(failure, "making a pipe");
    pid_t forked = fork_orphan();
    if (forked == 0)
        become_keeper(meeting, life_sign[1]);
    jm_status status = forked < 0 ? FAIL_ERRNO(failure, "starting a private daemon") : JM_OK;
    close(life_sign[1]);
    while (!status && !has_daemon(meeting, SILENCE_NS))
        if (poll(&(struct pollfd){.fd = life_sign[0]}, 1, RETRY_MS) > 0)
            status = report_log(meeting, failure);
    close(life_sign[0]);
    return status;
}

/* On success the caller has meeting->lock. */
static jm_status meet(struct meeting *meeting, struct failure *failure) {
    snprintf(meeting->socket, sizeof meeting->socket, "%s/" PRIVATE_SOCKET, meeting->folder);
    jm_status status = find_beside("/proc/self/exe", "jmd", meeting->jmd, failure);
    if (status)
        return status;
    do
        status = enter(meeting, failure);
    while (status == JM_PENDING);
    if (status)
        return status;
    if (flock(meeting->log, LOCK_EX))
        status = FAIL_ERRNO(failure, meeting->folder);
    else if (!has_daemon(meeting, MILLISECOND))
        status = start_daemon(meeting, failure);
    close(meeting->log);
    return status;
}

/* A job is what the batch system or MPI calls one, or else the children of one process. */
jm_status shared_daemon_join(struct failure *failure) {
    const char *job = batch_job();
    struct meeting meeting = {.launcher = job || getenv("PMI_RANK") ? getppid() : 0};
    uint64_t hash = hash_visible_gpus(job ? hash_text(1, job) : (uint64_t)getppid());
    snprintf(meeting.folder, sizeof meeting.folder, "/tmp/jm-run-%u-%" PRIx64, geteuid(), hash);
    jm_status status = meet(&meeting, failure);
    if (status)
        return status;
    hold_lock_for_life(meeting.lock);
    return setenv("JM_SOCKET", meeting.socket, true) ? FAIL_NO_MEMORY(failure) : JM_OK;
}

jm_status shared_daemon_start(const char *idle_seconds, pid_t launcher, struct failure *failure) {
    struct meeting meeting = {.idle_seconds = idle_seconds, .launcher = launcher};
    name_private_folder(meeting.folder);
    if (chdir("/")) /* or the daemon would keep the program's file system busy */
        return FAIL_ERRNO(failure, "/");
    jm_status status = meet(&meeting, failure);
    if (!status)
        puts(meeting.socket);
    return status;
}
