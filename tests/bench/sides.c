#include "tests/bench/sides.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/bench/bench.h"

void side_start(struct script *sides, int index, const char *script) {
    char library[PATH_MAX];
    path_in_lib("libjmblas.so", library);
    if (access(library, R_OK))
        bench_fatal("cannot read %s: %m", library);
    script_start(&sides[index], script, "LD_PRELOAD", index == WITH_JM ? library : NULL);
}

void side_tell(struct script *side, const char *command) {
    kill(side->pid, SIGCONT);
    fprintf(side->commands, "%s\n", command);
    fflush(side->commands);
}

double side_await(struct script *side) {
    char answer[32];
    if (!script_hear(side, answer, sizeof answer))
        bench_fatal("a NumPy process has ended; this suite needs a python3 with NumPy on the PATH");
    kill(side->pid, SIGSTOP);
    return strtod(answer, NULL);
}

double side_ask(struct script *side, const char *command) {
    side_tell(side, command);
    return side_await(side);
}
