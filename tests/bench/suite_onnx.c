/* An encoder under ONNX Runtime with jm as its provider: one sentence a call, of 8 to 128 tokens. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/bench.h"
#include "tests/bench/mps.h"
#include "tests/bench/onnx_direct.h"
#include "tests/bench/script.h"
#include "tests/bench/suites.h"

enum { CROWD = 12, ROUNDS = 3, REHEARSED_CROWD = 2, REHEARSED_LENGTHS = 4 };

#define MEBI (1.0 / (1 << 20))

struct peer {
    const char *way, *name;
};

static const struct peer direct = {"direct", "libjm"}, torch = {"torch", "CUDA graphs under MPS"},
                         provider = {"provider", "CPU provider"};

static const struct match {
    const char *kind, *type;
    int processes;
    const struct peer *peer;
} matches[] = {{"cuda", "f16", 1, &direct},    {"cuda", "f16", CROWD, &direct},
               {"cuda", "f16", CROWD, &torch}, {"cuda", "f32", CROWD, &provider},
               {"cpu", "f32", 1, &provider},   {"cpu", "f32", CROWD, &provider}};

struct crowd {
    struct script members[CROWD];
    int size;
    double last_opening; /* seconds to the last member's first result, while the others were idle */
};

static char folder[] = "/tmp/jm-bench-onnx-XXXXXX";
static struct crowd helper = {.size = 1}; /* which makes the files, and reads the GPU's memory */

/* Tells the members from `first` to before `end`, and returns their greatest answer, or NaN. */
static double ask_some(const struct crowd *crowd, int first, int end, const char *command) {
    for (int i = first; i < end; i++) {
        fprintf(crowd->members[i].commands, "%s\n", command);
        fflush(crowd->members[i].commands);
    }
    double greatest = 0;
    for (int i = first; i < end; i++) {
        char line[64];
        if (!script_hear(&crowd->members[i], line, sizeof line))
            bench_fatal("a process ended at '%s'; this suite needs a python3 with onnx and onnxruntime",
                        command);
        double answer = strtod(line, NULL);
        greatest = answer <= greatest || isnan(greatest) ? greatest : answer;
    }
    return greatest;
}

static double ask(const struct crowd *crowd, const char *command) {
    return ask_some(crowd, 0, crowd->size, command);
}

static void run_crowd(void *crowd, int repeats) {
    char command[32];
    snprintf(command, sizeof command, "run %d", repeats);
    ask(crowd, command);
}

/* A repeat is this many sentences for each process, so that every turn has short and long ones. */
enum { SENTENCES = 10 };

static void run_turn(void *crowd, int repeats) {
    run_crowd(crowd, repeats * SENTENCES);
}

static void start_python(struct script *script) {
    script_start(script, "jm-bench/peer_onnx.py", "OPENBLAS_NUM_THREADS", "1");
}

/* Each member has met every length once this returns. False if a result is wrong. */
static bool start_crowd(struct crowd *crowd, const char *way, const struct match *match, const char *device) {
    crowd->size = bench_options.rehearse && match->processes > 1 ? REHEARSED_CROWD : match->processes;
    for (int i = 0; i < crowd->size; i++) {
        if (way != direct.way)
            start_python(&crowd->members[i]);
        else if (script_fork(&crowd->members[i]))
            serve_direct(folder);
    }
    char command[128];
    snprintf(command, sizeof command, "open %s %s %s %d", way, match->type, device, crowd->size);
    ask_some(crowd, 0, crowd->size - 1, command);
    crowd->last_opening = ask_some(crowd, crowd->size - 1, crowd->size, command);
    run_crowd(crowd, bench_options.rehearse ? REHEARSED_LENGTHS : ENCODER_LENGTHS);
    double error = ask(crowd, "check");
    bool is_right = error < (strcmp(match->type, "f32") == 0 ? 2e-5 : 1e-2);
    if (!is_right)
        bench_error("the result by %s in %s is off by %g", way, match->type, error);
    return is_right;
}

static void race(const char *name, const struct match *match, struct crowd crowds[2]) {
    struct contender contenders[] = {{run_turn, &crowds[0], 0}, {run_turn, &crowds[1], 0}};
    bench_race(contenders, 2, bench_options.rehearse ? 1 : ROUNDS, bench_options.rehearse ? 0 : 1);
    double sentences = crowds->size * SENTENCES;
    bench_row(name, "calls/s", HIGHER_IS_BETTER, sentences / contenders[0].seconds,
              sentences / contenders[1].seconds, match->peer->name);
    char title[160];
    snprintf(title, sizeof title, "%s: the last one's start", name);
    if (match->peer == &provider && crowds->size > 1)
        bench_row(title, "ms", LOWER_IS_BETTER, crowds[0].last_opening * 1e3, crowds[1].last_opening * 1e3,
                  provider.name);
}

static void run_match(const char *name, const struct match *match, const char *device) {
    bool needs_mps = match->peer == &torch && !bench_options.rehearse;
    struct crowd crowds[2] = {0};
    double before = needs_mps ? ask(&helper, "used_memory") : 0;
    bool is_right = start_crowd(&crowds[0], "jm", match, device);
    double with_jm = needs_mps ? ask(&helper, "used_memory") : 0;
    if (needs_mps)
        mps_start();
    is_right &= start_crowd(&crowds[1], match->peer->way, match, device);
    if (needs_mps)
        mps_confirm();
    if (is_right)
        race(name, match, crowds);
    char title[160];
    snprintf(title, sizeof title, "%s: added memory", name);
    if (needs_mps)
        bench_row(title, "MiB", LOWER_IS_BETTER, (with_jm - before) * MEBI,
                  (ask(&helper, "used_memory") - with_jm) * MEBI, torch.name);
    for (int i = 0; i < crowds[0].size; i++)
        script_kill(&crowds[0].members[i]);
    if (needs_mps)
        script_end_all(crowds[1].members, crowds[1].size);
    for (int i = 0; !needs_mps && i < crowds[1].size; i++)
        script_kill(&crowds[1].members[i]);
    mps_stop();
}

void suite_onnx(void) {
    if (!mkdtemp(folder) || setenv("JM_BENCH_FOLDER", folder, true))
        bench_fatal("cannot make a folder for the models: %m");
    setenv("ORT_DISABLE_TELEMETRY", "1", true);
    start_python(helper.members);
    ask(&helper, "make_files");
    for (const struct match *match = matches; match < matches + sizeof matches / sizeof *matches; match++) {
        char name[128], device[16];
        snprintf(name, sizeof name, "%s %s x%d beside %s", match->kind, match->type, match->processes,
                 match->peer->way);
        snprintf(device, sizeof device, "%s:0", bench_options.rehearse ? "cpu" : match->kind);
        if (bench_selected(name) && bench_has_device(device))
            run_match(name, match, device);
    }
    ask(&helper, "remove_files");
    script_kill(helper.members);
}
