/* A stand-in for NVRTC, whose "machine code" is a shared library that compile.py makes for the emulator. */
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cuda/simulated/simulated.h"

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier,cert-dcl*)
    char folder[PATH_MAX / 2];
};

static FILE *open_file(nvrtcProgram program, const char *name, const char *mode) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", program->folder, name);
    for (char *slash = path + strlen(program->folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    return fopen(path, mode);
}

static bool write_file(nvrtcProgram program, const char *name, const char *text) {
    FILE *file = open_file(program, name, "we");
    return file && (fputs(text, file) >= 0) + (fclose(file) == 0) == 2;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    nvrtcProgram program = *prog = malloc(sizeof *program);
    if (!program)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    snprintf(program->folder, sizeof program->folder, "%s/jm-emulated-XXXXXX", P_tmpdir);
    bool is_written = mkdtemp(program->folder) && write_file(program, "entry.cu", src);
    for (int i = 0; i < numHeaders && is_written; i++)
        is_written = write_file(program, includeNames[i], headers[i]);
    return is_written ? NVRTC_SUCCESS : NVRTC_ERROR_PROGRAM_CREATION_FAILURE;
}

/* The compiler's complaints go to the standard error. */
nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    char arch[16];
    snprintf(arch, sizeof arch, "%ld", strtol(strchr(options[0], '_') + 1, NULL, 10));
    char *command[] = {PYTHON, COMPILE_SCRIPT, CXX_COMPILER, prog->folder, arch, NULL};
    pid_t child;
    int status = 1;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
        while (waitpid(child, &status, 0) < 0 && errno == EINTR)
            continue;
    return status ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

/* Gives only the size if `bytes` is NULL. */
static nvrtcResult read_library(nvrtcProgram program, char *bytes, size_t *size) {
    FILE *file = open_file(program, "entry.so", "re");
    if (!file)
        return NVRTC_ERROR_INVALID_PROGRAM;
    struct stat status;
    *size = fstat(fileno(file), &status) ? 0 : status.st_size;
    bool is_read = *size && (!bytes || fread(bytes, *size, 1, file) == 1);
    fclose(file);
    return is_read ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    return read_library(prog, NULL, cubinSizeRet);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    return read_library(prog, cubin, &(size_t){0});
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    if (*prog)
        nftw((*prog)->folder, remove_file, 8, FTW_DEPTH | FTW_PHYS);
    free(*prog);
    *prog = NULL;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return "the host's compiler failed";
}

/* No real version has this number, so no real cache entry has the same key. */
/* clang-format off */
ANSWER(nvrtcResult, nvrtcVersion, (int *major, int *minor), *major = CUDA_VERSION / 1000; *minor = 99)
ANSWER(nvrtcResult, nvrtcGetNumSupportedArchs, (int *numArchs), *numArchs = 0)
ANSWER(nvrtcResult, nvrtcGetSupportedArchs, (int *supportedArchs), )
ANSWER(nvrtcResult, nvrtcGetProgramLogSize, (nvrtcProgram prog, size_t *logSizeRet), *logSizeRet = 0)
ANSWER(nvrtcResult, nvrtcGetProgramLog, (nvrtcProgram prog, char *log), )
ANSWER(nvrtcResult, nvrtcGetPTXSize, (nvrtcProgram prog, size_t *ptxSizeRet), abort())
ANSWER(nvrtcResult, nvrtcGetPTX, (nvrtcProgram prog, char *ptx), abort())
/* clang-format on */
