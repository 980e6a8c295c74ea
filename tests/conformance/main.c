/* jm-conformance: the whole conformance suite, against the daemon that JM_SOCKET names. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "tests/conformance/graphs.h"

enum { PASSED = 0, FAILED = 1, BAD_ARGUMENT = 2, SKIPPED = 77 };

static const char help[] =
    "Usage: jmd --max-host-memory 1T -- jm-conformance [OPTIONS]\n\n"
    "Runs seeded random jobs on every kernel of every device, and checks them against the reference.\n"
    "A failure's line starts with the options that run it again.\n\n"
    "  --device NAME   a device, or a kind such as cuda; exits with 77 if there is none\n"
    "  --kernel NAME   a kernel, optionally with types and precision: amx, amx:bf16, amx:f32:f32:split;\n"
    "                  or, in a kernel's place, reductions: reductions:apply, reductions:bf16\n"
    "  --seed N        default 1\n"
    "  --count N       cases for each product kernel; an apply kernel gets 16 times as many (default 40)\n"
    "  --seconds N     for each device; every kernel is tried once however long that takes\n"
    "  --size N        the largest job is about a product of two N x N matrices (default 1024)\n"
    "  --programs N    distinct programs for each product kernel; an apply kernel gets 64 times as many\n"
    "                  (default 2 on a GPU, where each costs a compile)\n"
    "  --threads N     each with its own queue (default: one for each processor; at most 16)\n"
    "  --near          no offsets past 2^32, which need sparse buffers of 20 GiB\n"
    "  --graphs        random graphs instead, against the same jobs run one by one; --count is how many\n"
    "  --case N        only this case\n"
    "  -v, -vv         list the kernels; list every job too\n";

static bool tests_graphs;

static int64_t whole_number(const char *text, int64_t least, int64_t most) {
    char *end = NULL;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < least || value > most) {
        fprintf(stderr, "jm-conformance: '%s' is not a whole number from %jd to %jd\n", text, least, most);
        exit(BAD_ARGUMENT);
    }
    return value;
}

static void take_option(int option, struct suite *suite, const char **device) {
    switch (option) {
    case 'd':
        *device = optarg;
        break;
    case 'k':
        suite->kernel = optarg;
        break;
    case 's':
        suite->trials.seed = whole_number(optarg, 0, INT64_MAX);
        break;
    case 'c':
        suite->rounds = whole_number(optarg, 1, INT32_MAX);
        break;
    case 'S':
        suite->seconds = (double)whole_number(optarg, 1, INT32_MAX);
        break;
    case 'z':
        suite->trials.size = whole_number(optarg, 2, 16384);
        break;
    case 'p':
        suite->trials.programs = (int)whole_number(optarg, 1, INT32_MAX);
        break;
    case 't':
        suite->threads = (int)whole_number(optarg, 1, 16);
        break;
    case 'n':
        suite->trials.far = false;
        break;
    case 'g':
        tests_graphs = true;
        break;
    case 'C':
        suite->only_case = whole_number(optarg, 0, INT64_MAX);
        break;
    case 'v':
        suite->verbosity++;
        break;
    default:
        fputs(help, option == 'h' ? stdout : stderr);
        exit(option == 'h' ? PASSED : BAD_ARGUMENT);
    }
}

static struct suite read_options(int argc, char **argv, const char **device) {
    static const struct option options[] = {{"device", required_argument, NULL, 'd'},
                                            {"kernel", required_argument, NULL, 'k'},
                                            {"seed", required_argument, NULL, 's'},
                                            {"count", required_argument, NULL, 'c'},
                                            {"seconds", required_argument, NULL, 'S'},
                                            {"size", required_argument, NULL, 'z'},
                                            {"programs", required_argument, NULL, 'p'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"near", no_argument, NULL, 'n'},
                                            {"case", required_argument, NULL, 'C'},
                                            {"graphs", no_argument, NULL, 'g'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct suite suite = {
        .trials = {.seed = 1, .size = 1024, .far = true}, .only_case = -1, .silence_ms = 120000};
    for (int option; (option = getopt_long(argc, argv, "hv", options, NULL)) != -1;)
        take_option(option, &suite, device);
    if (optind < argc)
        take_option('?', &suite, device);
    if (suite.only_case >= 0)
        suite.rounds = 1;
    if (suite.rounds == 0)
        suite.rounds = suite.seconds > 0 ? UINT64_MAX : 40;
    if (suite.seconds == 0)
        suite.seconds = INT32_MAX;
    return suite;
}

int main(int argc, char **argv) {
    const char *wanted = NULL;
    struct suite suite = read_options(argc, argv, &wanted);
    jm_connection *connection = NULL;
    jm_inventory *inventory = NULL;
    if (jm_connect_bounded(NULL, suite.silence_ms, &connection) || jm_query(connection, NULL, &inventory)) {
        fprintf(stderr, "jm-conformance: %s\n", jm_error());
        return FAILED;
    }
    jm_disconnect(connection);
    int tested = 0, failures = 0;
    const jm_device_info *device = NULL;
    struct failure silence = {0};
    for (size_t i = 0; !silence.code && (device = jm_inventory_device(inventory, i)); i++)
        if (!wanted || label_matches(device->name, wanted) || strcmp(device->uuid, wanted) == 0) {
            failures += tests_graphs ? graphs_run(&suite, device) : suite_run(&suite, device, &silence);
            tested++;
        }
    jm_inventory_free(inventory);
    if (silence.code)
        fprintf(stderr, "jm-conformance: %s\n", silence.text);
    if (tested > 0)
        return failures ? FAILED : PASSED;
    printf("The daemon has no device %s\n", wanted ? wanted : "at all");
    return !wanted || label_matches(wanted, "cpu") ? FAILED : SKIPPED;
}
