/* NumPy's `a @ b` in f64: one process with libjmblas preloaded, beside one without and one with cuBLASXt. */
#include <string.h>

#include "tests/bench/bench.h"
#include "tests/bench/sides.h"
#include "tests/bench/suites.h"

enum { CUBLASXT = ALONE + 1, SIDES };
enum { LARGEST = 8192 };

static const char *const side_names[SIDES] = {"jm", "NumPy alone", "cuBLASXt, pageable"};

struct field {
    struct script sides[SIDES];
    int count;
};

static void start_sides(struct field *field, int size) {
    char command[32];
    snprintf(command, sizeof command, "prepare %d", size);
    for (int i = 0; i < field->count; i++) {
        side_start(field->sides, i, "jm-bench/peer_numpy.py");
        side_tell(&field->sides[i], command);
    }
    for (int i = 0; i < field->count; i++)
        side_await(&field->sides[i]);
}

/* The first `count` sides take turns. */
static void race(const char *name, struct script *sides, int count, int rounds) {
    double seconds[SIDES][MAX_ROUNDS];
    for (int round = 0; round < rounds; round++)
        for (int turn = 0; turn < count; turn++)
            seconds[(round + turn) % count][round] = side_ask(&sides[(round + turn) % count], "take_turn");
    for (int i = 0; i < count; i++)
        if (side_ask(&sides[i], "count_wrong_rows") != 0)
            bench_fatal("%s: the result of %s is wrong", name, side_names[i]);
    for (int i = ALONE; i < count; i++)
        bench_row(name, "us", LOWER_IS_BETTER, bench_median(seconds[WITH_JM], rounds) * 1e6,
                  bench_median(seconds[i], rounds) * 1e6, side_names[i]);
}

static void run_size(const char *name, int size, bool has_cuda) {
    struct field field = {.count = has_cuda && size == LARGEST ? SIDES : CUBLASXT};
    start_sides(&field, size);
    if (field.count == SIDES) { /* this one includes connecting, and touching and pinning the staging */
        char first_name[128];
        snprintf(first_name, sizeof first_name, "%s, a process's first", name);
        race(first_name, field.sides, CUBLASXT, 1);
        side_ask(&field.sides[CUBLASXT], "use_cublasxt");
    }
    race(name, field.sides, field.count,
         size <= 1024   ? MAX_ROUNDS
         : size <= 2048 ? 15
         : size <= 4096 ? 7
                        : 3);
    for (int i = 0; i < field.count; i++)
        script_kill(&field.sides[i]);
}

void suite_numpy(void) {
    static const int sizes[] = {8, 32, 64, 128, 256, 512, 768, 1024, 2048, 4096, LARGEST};
    jm_connection *connection;
    jm_inventory *inventory;
    bench_must(jm_connect(NULL, &connection), "cannot connect");
    bench_must(jm_query(connection, "auto", &inventory), "cannot query");
    const char *device = jm_inventory_device(inventory, 0)->name;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char name[64];
        snprintf(name, sizeof name, "NumPy f64 %d^3 with %s", sizes[i], device);
        if (bench_selected(name))
            run_size(name, sizes[i], strncmp(device, "cuda", 4) == 0);
    }
    jm_inventory_free(inventory);
    jm_disconnect(connection);
}
