/* Ctrl-C and its kin, noted instead of fatal while there is a job to cancel or a file to remove. */
#include <signal.h>
#include <stddef.h>
#include <unistd.h>

#include "client/jmctl/submit/task.h"

static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

static struct sigaction inherited[SIGNAL_COUNT];
static volatile sig_atomic_t caught, grace;

static void give_up(__attribute__((unused)) int number) {
    static const char message[] = "jmctl: cancelled\n";
    __attribute__((unused)) ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILED);
}

static void note(int number) {
    caught = number;
    if (grace) {
        signal(SIGALRM, give_up);
        alarm((unsigned)grace);
    }
}

void interrupts_start(void) {
    if (signal(SIGINT, give_up) == SIG_IGN)
        signal(SIGINT, SIG_IGN);
}

void interrupts_catch(unsigned grace_seconds) {
    if (caught) /* the grace of an earlier signal must not cut a file short */
        alarm(0);
    grace = (sig_atomic_t)grace_seconds;
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESETHAND};
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        sigaction(signals[i], NULL, &inherited[i]);
        if (signals[i] != SIGHUP || inherited[i].sa_handler != SIG_IGN) /* nohup's wish stands */
            sigaction(signals[i], &action, NULL);
    }
}

void interrupts_release(void) {
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sigaction(signals[i], &inherited[i], NULL);
}

bool interrupted(void) {
    return caught;
}
