/* The ranks meet in a folder named after their job, and each holds a shared lock on it. A keeper process
 * starts jmd and waits for the exclusive lock; then it stops jmd and removes the folder. */
#include "client/jmctl/run/shared_daemon.h"
#include "proto/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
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

#include "client/lib/session.h"
#include "proto/clock.h"

enum { RETRY_MS = 2, LIFE_SIGN = STDERR_FILENO + 1 };

#define SILENCE_NS SECOND

/* Lower descriptors are the program's: its streams, even closed ones, and those that a script redirects. */
enum { FIRST_SPARE_DESCRIPTOR = 10 };

#define SOCKET_NAME "jm.sock"
static const char log_name[] = "log";

struct meeting {
    const char *jmd;
    char folder[64], socket[80];
    pid_t launcher; /* of a parallel job, or 0 */
    int lock;       /* the folder */
    int log;        /* jmd's messages; its lock lets one rank at a time start a daemon */
};

static jm_status greet(const char *socket_path, uint64_t silence_ns) {
    struct session session;
    struct failure ignored;
    jm_status status = session_open(&session, socket_path, silence_ns, &ignored);
    if (!status)
        session_close(&session);
    return status;
}

bool daemon_answers(void) {
    return greet(NULL, SILENCE_NS) == JM_OK;
}

/* One that has been stopped counts: no other could take its socket, and libjmblas does without it. */
static bool has_daemon(const struct meeting *meeting, uint64_t silence_ns) {
    return greet(meeting->socket, silence_ns) != JM_ERROR_NO_DAEMON;
}

/* A launcher hands out GPUs by the drivers' variables, or by a cgroup that denies the others' device files.
 * access() asks the cgroup too, without starting the GPU as open() would. */
static uint64_t hash_visible_gpus(uint64_t hash) {
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ZE_AFFINITY_MASK",
                                            "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        if (value)
            hash = hash_text(hash_text(hash, variables[i]), value);
    }
    glob_t files = {0};
    glob("/dev/{nvidia[0-9]*,nvidia-caps/*,dri/renderD*}", GLOB_BRACE, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++)
        if (access(files.gl_pathv[i], R_OK) == 0)
            hash = hash_text(hash, files.gl_pathv[i]);
    globfree(&files);
    return hash;
}

/* A job is what the batch system or MPI calls one, or else the children of one process. */
static void name_meeting(struct meeting *meeting) {
    static const char *const job_variables[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE"};
    const char *job = NULL;
    for (size_t i = 0; !job && i < sizeof job_variables / sizeof *job_variables; i++)
        job = getenv(job_variables[i]);
    meeting->launcher = job || getenv("PMI_RANK") ? getppid() : 0;
    uint64_t hash = hash_visible_gpus(job ? hash_text(1, job) : (uint64_t)getppid());
    snprintf(meeting->folder, sizeof meeting->folder, "/tmp/jm-run-%u-%" PRIx64, geteuid(), hash);
    snprintf(meeting->socket, sizeof meeting->socket, "%s/" SOCKET_NAME, meeting->folder);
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
    if (folder >= 0 && (fstat(folder, &about) || about.st_uid != geteuid() || (about.st_mode & 077))) {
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
    execl(meeting->jmd, meeting->jmd, "--on-demand", "--socket", meeting->socket, (char *)NULL);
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
    flock(folder, LOCK_EX);
    if (daemon > 0) {
        kill(daemon, SIGTERM);
        kill(daemon, SIGCONT);
        waitpid(daemon, NULL, 0);
    }
    if (!has_daemon(meeting, MILLISECOND)) { /* a daemon that was killed leaves these */
        unlinkat(folder, SOCKET_NAME, 0);
        unlinkat(folder, SOCKET_NAME ".lock", 0);
    }
    unlinkat(folder, log_name, 0);
    rmdir(meeting->folder);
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

jm_status shared_daemon_join(const char *jmd, struct failure *failure) {
    struct meeting meeting = {.jmd = jmd};
    name_meeting(&meeting);
    jm_status status;
    do
        status = enter(&meeting, failure);
    while (status == JM_PENDING);
    if (status)
        return status;
    if (flock(meeting.log, LOCK_EX))
        status = FAIL_ERRNO(failure, meeting.folder);
    else if (!has_daemon(&meeting, MILLISECOND))
        status = start_daemon(&meeting, failure);
    close(meeting.log);
    if (!status)
        hold_lock_for_life(meeting.lock);
    if (!status && setenv("JM_SOCKET", meeting.socket, true))
        status = FAIL_NO_MEMORY(failure);
    return status;
}
