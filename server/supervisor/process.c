#include "server/supervisor/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "server/ledger.h"
#include "server/supervisor/budget.h"

static struct link children = LIST_OF(children);
static sigset_t inherited_mask;
static struct rlimit inherited_descriptors;
static void (*on_signal)(int number, bool from_keyboard);
static int signal_descriptor;
static uv_poll_t signal_poll;

static void reap(void) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        FOR_EACH (process, struct process, link, &children) {
            if (process->pid != pid)
                continue;
            list_remove(&process->link);
            process->pid = 0;
            process->ended(process, status);
            break;
        }
    }
}

static void read_signals(uv_poll_t *poll, int status, int events) {
    (void)poll, (void)status, (void)events;
    struct signalfd_siginfo signal;
    while (read(signal_descriptor, &signal, sizeof signal) == sizeof signal) {
        int number = (int)signal.ssi_signo;
        if (number == SIGCHLD)
            reap();
        else if (number != SIGPIPE && number != SIGXFSZ)
            on_signal(number, signal.ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT));
    }
}

jm_status process_setup(void (*signalled)(int number, bool from_keyboard), struct failure *failure) {
    getrlimit(RLIMIT_NOFILE, &inherited_descriptors);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){inherited_descriptors.rlim_max, inherited_descriptors.rlim_max});

    static const int numbers[] = {SIGCHLD, SIGPIPE, SIGXFSZ, SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t mask;
    sigemptyset(&mask);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        sigaddset(&mask, numbers[i]);
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) /* as under nohup */
        sigaddset(&mask, SIGHUP);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &mask, &inherited_mask);

    on_signal = signalled;
    signal_descriptor = signalfd(-1, &mask, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signal_descriptor < 0 || uv_poll_init(uv_default_loop(), &signal_poll, signal_descriptor))
        return FAIL_ERRNO(failure, "watching for signals");
    uv_poll_start(&signal_poll, UV_READABLE, read_signals);
    return JM_OK;
}

static jm_status adopt(struct process *process, pid_t pid, struct failure *failure) {
    if (pid < 0)
        return FAIL_ERRNO(failure, "starting a process");
    process->pid = pid;
    list_append(&children, &process->link);
    return JM_OK;
}

jm_status process_start_worker(struct process *process, const char *path, const char *name, int control,
                               int output, struct failure *failure) {
    pid_t parent = getpid(), pid = fork();
    if (pid)
        return adopt(process, pid, failure);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
        _exit(EXIT_CANNOT_RUN);
    /* Out of reach of the keyboard's signals: a worker stops when the supervisor says so. */
    setpgid(0, 0);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
    fcntl(budget_memfd, F_SETFD, 0);
    fcntl(budget_watches, F_SETFD, 0);
    /* This takes all of 0, 1 and 2, so nothing that the worker opens or receives can land there. */
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDONLY) == STDIN_FILENO && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0 && dup2(control, CONTROL_DESCRIPTOR) >= 0)
        execl(path, name, (char *)NULL);
    _exit(EXIT_CANNOT_RUN);
}

jm_status process_start_command(struct process *process, char **command, struct failure *failure) {
    pid_t pid = fork();
    if (pid)
        return adopt(process, pid, failure);
    setrlimit(RLIMIT_NOFILE, &inherited_descriptors);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
    execvp(command[0], command);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    dprintf(STDERR_FILENO, "jmd: cannot run %s: %m\n", command[0]);
    _exit(status);
}

void process_signal(const struct process *process, int number) {
    if (process->pid)
        kill(process->pid, number);
}
