/* Compiles the worker's kernels with the NVRTC that this program is linked with. Needs no GPU.
 *
 *   test_nvrtc_12         today's round: one case of each group
 *   test_nvrtc_12 ROUND   the round with this number
 *   test_nvrtc_12 all     every case, on every core
 *   test_nvrtc_12 FILE    every case of device/FILE.cu, likewise */
#include <err.h>
#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "server/backends/cuda/jit/compiler.h"
#include "tests/nvrtc/cases.h"

enum { DAY_SECONDS = 24 * 60 * 60, MOST_OPTIONS = 32, MOST_ARCHS = 64 };

static bool is_serialised;
static long registers, spilled_bytes;

static long number_after(const char *log, const char *words) {
    const char *found = strstr(log, words);
    return found ? strtol(found + strlen(words), NULL, 10) : 0;
}

/* The worker reads the log only after a failure, and ptxas tells of a slow kernel only in a remark. */
__typeof__(nvrtcCompileProgram) real_compile __asm__("__real_nvrtcCompileProgram");
__typeof__(nvrtcCompileProgram) watch_compile __asm__("__wrap_nvrtcCompileProgram");

nvrtcResult watch_compile(nvrtcProgram program, int count, const char *const *options) {
    const char *verbose[MOST_OPTIONS];
    memcpy(verbose, options, count * sizeof *options);
    verbose[count] = "--ptxas-options=-v";
    nvrtcResult result = real_compile(program, count + 1, verbose);
    size_t size;
    char *log = nvrtcGetProgramLogSize(program, &size) ? NULL : malloc(size);
    if (!log || nvrtcGetProgramLog(program, log))
        errx(1, "NVRTC gave no log");
    is_serialised = strstr(log, "instructions are serialized");
    registers = number_after(log, "Used ");
    spilled_bytes = number_after(log, "stack frame, ");
    free(log);
    return result;
}

static bool knows(int arch) {
    int count;
    nvrtcGetNumSupportedArchs(&count);
    int archs[MOST_ARCHS];
    nvrtcGetSupportedArchs(archs);
    while (count > 0 && archs[count - 1] != arch)
        count--;
    return count > 0;
}

/* Returns what is wrong, or NULL. A GPU that is newer than NVRTC must get PTX. */
static const char *try_case(const struct test_case *test, struct failure *failure) {
    struct compilation compilation = {.entry = &test->entry,
                                      .program = test->generated,
                                      .operand_count = test->operand_count,
                                      .arch = test->arch};
    char *image;
    size_t size;
    if (compile(&compilation, &image, &size, failure))
        return failure->text;
    bool is_machine_code = size > 4 && memcmp(image, "\177ELF", 4) == 0;
    bool has_entry = memmem(image, size, test->entry.name, strlen(test->entry.name));
    free(image);
    return !has_entry                             ? "the image lacks the kernel"
           : is_machine_code != knows(test->arch) ? "the image is of the wrong kind"
           : is_serialised                        ? "its wgmma instructions are serialised"
                                                  : NULL;
}

static bool passes(const struct test_case *test) {
    struct failure failure;
    clock_t start = clock();
    const char *fault = try_case(test, &failure);
    printf("%s %4.1f s  %3ld registers, %4ld bytes spilled  sm_%-3d %s.cu %s(%s) %.40s\n",
           fault ? "FAILED" : "ok    ", (double)(clock() - start) / CLOCKS_PER_SEC, registers, spilled_bytes,
           test->arch, test->entry.file, test->entry.name, test->entry.arguments,
           test->source ? test->source : "");
    if (fault)
        puts(fault);
    fflush(stdout);
    return !fault;
}

/* Each group starts one further on, so that a round takes in many GPUs. Returns how many cases failed. */
static int run_round(const struct test_case *cases, int count, long round) {
    int failed = 0;
    printf("round %ld\n", round);
    for (int first = 0, size; first < count; first += size, round++) {
        for (size = 1; first + size < count && strcmp(cases[first].group, cases[first + size].group) == 0;)
            size++;
        failed += !passes(&cases[first + round % size]);
    }
    return failed;
}

/* In processes, since an old NVRTC compiles for one thread at a time. Returns how many of them failed. */
static int run_all(const struct test_case *cases, int count, const char *file) {
    long processes = sysconf(_SC_NPROCESSORS_ONLN);
    int failed = 0;
    fflush(stdout);
    for (long first = 0; first < processes; first++) {
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        for (long i = first; !child && i < count; i += processes)
            failed += (!file || strcmp(file, cases[i].entry.file) == 0) && !passes(&cases[i]);
        if (!child)
            exit(failed > 0);
    }
    for (int status; wait(&status) > 0;)
        failed += status != 0;
    return failed;
}

static bool has_file(const struct test_case *cases, int count, const char *file) {
    while (count > 0 && strcmp(cases[count - 1].entry.file, file) != 0)
        count--;
    return count > 0;
}

int main(int argc, char **argv) {
    int major, minor, count;
    const struct test_case *cases = list_cases(&count);
    bool names_file = argc > 1 && has_file(cases, count, argv[1]);
    bool all = names_file || (argc > 1 && strcmp(argv[1], "all") == 0);
    char *end = "";
    long round = argc > 1 && !all ? strtol(argv[1], &end, 10) : time(NULL) / DAY_SECONDS;
    if (*end || round < 0 || round > INT_MAX || argc > 2)
        errx(2, "give a round's number, a device file's name, or `all`");
    nvrtcVersion(&major, &minor);
    printf("NVRTC %d.%d has %d cases\n", major, minor, count);
    int failed = all ? run_all(cases, count, names_file ? argv[1] : NULL) : run_round(cases, count, round);
    puts(failed ? "FAILED" : "passed");
    return failed > 0;
}
