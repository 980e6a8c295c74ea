#include "server/backends/cuda/jit/compiler.h"

#include <inttypes.h>
#include <nvrtc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/host/embedded.h"
#include "proto/arithmetic.h"
#include "proto/hash.h"
#include "server/backends/cuda/jit/cache.h"

enum { MOST_HEADERS = 128, MOST_ARCHS = 128, MAIN_TEXT = 512, BUILT_IN_VIEWS = 4 };

/* NVRTC comes with no standard headers. */
static const char stdint_text[] = "#pragma once\n"
                                  "using int8_t = signed char;\n"
                                  "using uint8_t = unsigned char;\n"
                                  "using int16_t = short;\n"
                                  "using uint16_t = unsigned short;\n"
                                  "using int32_t = int;\n"
                                  "using uint32_t = unsigned;\n"
                                  "using int64_t = long;\n"
                                  "using uint64_t = unsigned long;\n";

static uint64_t toolchain_hash;

static void hash_toolchain(void) {
    int version[2] = {0};
    nvrtcVersion(&version[0], &version[1]);
    toolchain_hash = hash_text(hash_bytes(0, version, sizeof version), JM_RELEASE);
    for (const struct embedded *source = embedded_sources; source->name; source++)
        toolchain_hash = hash_text(toolchain_hash, source->bytes);
}

int compiler_toolkit(void) {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    return major * 1000 + minor * 10;
}

int oldest_toolkit(void) {
    int version = compiler_toolkit();
    return MIN(version, CUDA_VERSION);
}

static void write_main(const struct compilation *compilation, char text[MAIN_TEXT]) {
    const struct entry *entry = compilation->entry;
    int views = MAX(compilation->operand_count, BUILT_IN_VIEWS);
    int length =
        compilation->program ? sprintf(text, "#define GENERATED_PROGRAM\n#define JOB_VIEWS %d\n", views) : 0;
    snprintf(text + length, MAIN_TEXT - length, "#include \"kernels/cuda/device/%s.cu\"\nENTRY(%s%s%s)\n",
             entry->file, entry->name, entry->arguments[0] ? ", " : "", entry->arguments);
}

char *compilation_key(const struct compilation *compilation) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hash_toolchain);
    char text[MAIN_TEXT], *key;
    write_main(compilation, text);
    int length = asprintf(&key, "%016" PRIx64 " sm_%d\n%s%s", toolchain_hash, compilation->arch, text,
                          compilation->program ? compilation->program : "");
    return length < 0 ? NULL : key;
}

static nvrtcResult create(const struct compilation *compilation, nvrtcProgram *program) {
    const char *names[MOST_HEADERS] = {"stdint.h", "program.h"};
    const char *texts[MOST_HEADERS] = {stdint_text, compilation->program ? compilation->program : ""};
    int count = 2;
    for (const struct embedded *source = embedded_sources; source->name && count < MOST_HEADERS; source++) {
        names[count] = source->name;
        texts[count++] = source->bytes;
    }
    char text[MAIN_TEXT];
    write_main(compilation, text);
    return nvrtcCreateProgram(program, text, "entry.cu", count, texts, names);
}

static jm_status explain(nvrtcProgram program, nvrtcResult result, struct failure *failure) {
    size_t size = 0;
    char *log = nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS ? calloc(size + 1, 1) : NULL;
    if (log)
        nvrtcGetProgramLog(program, log);
    failure_set(failure, JM_ERROR_SYSTEM, "compiling the program: %s: %s", nvrtcGetErrorString(result),
                log ? log : "");
    free(log);
    return JM_ERROR_SYSTEM;
}

static bool knows_no_cache(void) {
    return compiler_toolkit() >= 12090;
}

/* The newest architecture that NVRTC knows, up to this one. */
static int known_arch(int arch) {
    int archs[MOST_ARCHS], count = 0;
    if (nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHS || nvrtcGetSupportedArchs(archs))
        return arch;
    while (count > 0 && archs[count - 1] > arch)
        count--;
    return count ? archs[count - 1] : arch;
}

jm_status compile(const struct compilation *compilation, char **image, size_t *size,
                  struct failure *failure) {
    int arch = known_arch(compilation->arch);
    bool is_ptx = arch != compilation->arch;
    char target[32];
    snprintf(target, sizeof target, "-arch=%s_%d%s", is_ptx ? "compute" : "sm", arch,
             compilation->arch == 90 ? "a" : "");
    const char *options[] = {
        target,         "-std=c++17", "-w", "-default-device", /* for generic lambdas */
        "--fmad=false", /* so an operation's bits do not depend on the code around it */
        "--no-cache",   /* jm keeps its own; last, to be left out */
    };
    int option_count = (int)(sizeof options / sizeof *options) - !knows_no_cache();
    nvrtcProgram program = NULL;
    *image = NULL;
    nvrtcResult result = create(compilation, &program);
    result = result ? result : nvrtcCompileProgram(program, option_count, options);
    result = result ? result : (is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, size);
    if (!result && !(*image = malloc(*size)))
        result = NVRTC_ERROR_OUT_OF_MEMORY;
    result = result ? result : (is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, *image);
    jm_status status = result ? explain(program, result, failure) : JM_OK;
    nvrtcDestroyProgram(&program);
    if (status) {
        free(*image);
        *image = NULL;
    }
    return status;
}
