/* Compiles the worker's kernels with the NVRTC that this program is linked with. Needs no GPU.
 *
 *   test_nvrtc_12              today's round: one case of each group
 *   test_nvrtc_12 ROUND        the round with this number
 *   test_nvrtc_12 all [ARCH]   every case, or every one for a GPU such as 86 */
#include <err.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "server/backends/cuda/compiler.h"
#include "tests/nvrtc/cases.h"

enum { DAY_SECONDS = 24 * 60 * 60, MOST_OPTIONS = 32, MOST_ARCHS = 64 };

static bool is_serialised;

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
    printf("%s %4.1f s  sm_%-3d %s.cu %s(%s) %.40s\n", fault ? "FAILED" : "ok    ",
           (double)(clock() - start) / CLOCKS_PER_SEC, test->arch, test->entry.file, test->entry.name,
           test->entry.arguments, test->source ? test->source : "");
    if (fault)
        puts(fault);
    fflush(stdout);
    return !fault;
}

int main(int argc, char **argv) {
    bool all = argc > 1 && strcmp(argv[1], "all") == 0;
    char *end = "";
    long number = argc > 1 + all ? strtol(argv[1 + all], &end, 10) : all ? 0 : time(NULL) / DAY_SECONDS;
    if (*end || number < 0 || argc > 2 + all)
        errx(2, "give a round's number, or `all` and perhaps a GPU such as 86");
    int major, minor, count, tried = 0, failed = 0;
    const struct test_case *cases = list_cases(&count);
    nvrtcVersion(&major, &minor);
    printf(all ? "NVRTC %d.%d\n" : "NVRTC %d.%d, round %ld\n", major, minor, number);

    /* Each group starts one further on, so that every round takes in every GPU. */
    for (int first = 0, size, group = 0; first < count; first += size, group++) {
        for (size = 1; first + size < count && strcmp(cases[first].group, cases[first + size].group) == 0;)
            size++;
        for (int i = 0; i < size; i++) {
            if (all ? number && cases[first + i].arch != number : i != (number + group) % size)
                continue;
            tried++;
            failed += !passes(&cases[first + i]);
        }
    }
    printf("%d of %d cases tried, %d failed\n", tried, count, failed);
    return failed || !tried;
}
