/* An encoder under ONNX Runtime with jm as its provider: one sentence a call, of 8 to 128 tokens. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "proto/clock.h"
#include "tests/bench/bench.h"
#include "tests/bench/mps.h"
#include "tests/bench/onnx_direct.h"
#include "tests/bench/script.h"
#include "tests/bench/suites.h"

enum { CROWD = 12, ROUNDS = 3, REHEARSED_CROWD = 2, REHEARSED_LENGTHS = 4, NAME_BYTES = 128 };

#define TURN_SECONDS 0.4
#define WARMING_NS (2 * SECOND) /* of jm on a GPU, which compiles and records meanwhile */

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

/* Members are clones of these, which have done the importing. The first also makes the files. */
static struct crowd helper = {.size = 1}, torch_helper;

static void tell(const struct script *member, const char *command) {
    fprintf(member->commands, "%s\n", command);
    fflush(member->commands);
}

/* The greatest answer of the members from `first` to before `end`, or NaN. */
static double hear(const struct crowd *crowd, int first, int end, const char *command) {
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

static double ask_some(const struct crowd *crowd, int first, int end, const char *command) {
    for (int i = first; i < end; i++)
        tell(&crowd->members[i], command);
    return hear(crowd, first, end, command);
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

static void warm_up(const char *name, struct crowd *crowd, const char *way, uint64_t warming_ns) {
    const int lengths = bench_options.rehearse ? REHEARSED_LENGTHS : ENCODER_LENGTHS;
    bench_note(name, "%s meets every length", way);
    run_crowd(crowd, lengths);
    for (uint64_t end = now_ns() + warming_ns; now_ns() < end;)
        run_crowd(crowd, lengths);
    bench_note(name, "warm, %s does %.0f calls/s", way,
               crowd->size * SENTENCES / bench_time_alone(run_turn, crowd));
}

/* Each member has met every length once this returns. False if a result is wrong. */
static bool start_crowd(const char *name, struct crowd *crowd, const char *way, const struct match *match,
                        const char *device) {
    crowd->size = bench_options.rehearse && match->processes > 1 ? REHEARSED_CROWD : match->processes;
    bench_note(name, "starting the processes of %s", way);
    for (int i = 0; i < crowd->size; i++) {
        if (way != direct.way)
            script_clone(&crowd->members[i], way == torch.way ? torch_helper.members : helper.members);
        else if (script_fork(&crowd->members[i]))
            serve_direct(folder);
    }
    char command[128];
    snprintf(command, sizeof command, "open %s %s %s %d", way, match->type, device, crowd->size);
    ask_some(crowd, 0, crowd->size - 1, command);
    crowd->last_opening = ask_some(crowd, crowd->size - 1, crowd->size, command);
    bool warms = !bench_options.rehearse && strcmp(match->kind, "cuda") == 0 && way != torch.way &&
                 way != provider.way;
    warm_up(name, crowd, way, warms ? WARMING_NS : 0);
    double error = ask(crowd, "check");
    bool is_right = error < (strcmp(match->type, "f32") == 0 ? 2e-5 : 1e-2);
    if (!is_right)
        bench_error("the result by %s in %s is off by %g", way, match->type, error);
    return is_right;
}

static void stop_crowd(struct crowd *crowd, bool is_under_mps) {
    for (int i = 0; i < crowd->size && !is_under_mps; i++)
        kill(crowd->members[i].pid, SIGKILL);
    script_end_all(crowd->members, crowd->size);
}

static void race(const char *name, const struct match *match, struct crowd crowds[2]) {
    struct contender contenders[] = {{run_turn, &crowds[0], 0}, {run_turn, &crowds[1], 0}};
    bench_note(name, "racing");
    bench_race(contenders, 2, bench_options.rehearse ? 1 : ROUNDS, bench_options.rehearse ? 0 : TURN_SECONDS);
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
    bool is_right = start_crowd(name, &crowds[0], "jm", match, device);
    double with_jm = needs_mps ? used_mebibytes() : 0;
    if (needs_mps)
        mps_start();
    is_right &= start_crowd(name, &crowds[1], match->peer->way, match, device);
    if (needs_mps)
        mps_confirm();
    if (is_right)
        race(name, match, crowds);
    char title[160];
    snprintf(title, sizeof title, "%s: device memory", name);
    if (needs_mps)
        bench_row(title, "MiB", LOWER_IS_BETTER, with_jm, used_mebibytes() - with_jm, torch.name);
    stop_crowd(&crowds[0], false);
    stop_crowd(&crowds[1], needs_mps);
    mps_stop();
}

static bool is_wanted(const struct match *match, char name[NAME_BYTES], char device[NAME_BYTES]) {
    snprintf(name, NAME_BYTES, "%s %s x%d beside %s", match->kind, match->type, match->processes,
             match->peer->way);
    snprintf(device, NAME_BYTES, "%s:0", bench_options.rehearse ? "cpu" : match->kind);
    return bench_selected(name) && bench_has_device(device);
}

void suite_onnx(void) {
    const struct match *end = matches + sizeof matches / sizeof *matches;
    char name[NAME_BYTES], device[NAME_BYTES];
    if (!mkdtemp(folder) || setenv("JM_BENCH_FOLDER", folder, true))
        bench_fatal("cannot make a folder for the models: %m");
    setenv("ORT_DISABLE_TELEMETRY", "1", true);
    for (const struct match *match = matches; match < end; match++)
        torch_helper.size |= match->peer == &torch && is_wanted(match, name, device);
    if (torch_helper.size) { /* it imports while the files are made */
        start_python(torch_helper.members);
        tell(torch_helper.members, "load torch");
    }
    bench_note("onnx", "importing, and making the models");
    start_python(helper.members);
    ask(&helper, "load jm.onnx");
    ask(&helper, "make_files");
    hear(&torch_helper, 0, torch_helper.size, "load torch");
    for (const struct match *match = matches; match < end; match++)
        if (is_wanted(match, name, device))
            run_match(name, match, device);
    ask(&helper, "remove_files");
    stop_crowd(&helper, false);
    stop_crowd(&torch_helper, false);
}
