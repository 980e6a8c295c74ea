/* Output files. Each is written beside its destination, and all are moved into place together or not at all.
 */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/jmctl/submit/task.h"
#include "client/jmctl/submit/write.h"

struct output {
    const struct matrix *matrix;
    struct target target;
    char path[PATH_MAX]; /* with links followed */
    bool exists;
    bool is_stream; /* a pipe, a device or standard output, which can only be written in place */
    bool mixes_with_report;
    mode_t mode;
    char fresh[PATH_MAX], old[PATH_MAX]; /* temporary files, or "" */
    bool is_in_place;
};

struct outputs {
    struct output items[MAX_MATRICES];
    int count;
};

bool is_standard_output(const char *path) {
    struct stat file, output;
    return path && stat(path, &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
           file.st_dev == output.st_dev && file.st_ino == output.st_ino;
}

static jm_status blame(const struct output *output, jm_status code, struct failure *failure) {
    return FAIL(failure, code, "-o %s=%s: %m", output->matrix->name, ESCAPED(output->matrix->destination));
}

/* For a file that does not exist yet, though links to it may. False, with errno, if its folder is not there.
 */
static bool resolve_new(const char *path, char resolved[PATH_MAX]) {
    enum { MAX_LINKS = 40 };
    char next[2 * PATH_MAX], folder[PATH_MAX], link[PATH_MAX];
    snprintf(next, sizeof next, "%s", path);
    for (int links = 0; links <= MAX_LINKS; links++) {
        char *slash = strrchr(next, '/'), *name = slash ? slash + 1 : next;
        if (slash)
            *slash = '\0';
        errno = ENOENT;
        if (!*name || !realpath(!slash ? "." : *next ? next : "/", folder))
            return false;
        errno = ENAMETOOLONG;
        if (snprintf(resolved, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
            return false;
        ssize_t length = readlink(resolved, link, sizeof link);
        if (length <= 0)
            return true;
        snprintf(next, sizeof next, "%s/%.*s", *link == '/' ? "" : folder, (int)length, link);
    }
    errno = ELOOP;
    return false;
}

static bool folder_is_writable(const char *path) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    return access(dirname(copy), W_OK | X_OK) == 0;
}

/* False, with errno, if it cannot be written. */
static bool locate(struct output *output) {
    const char *path = output->target.path;
    struct stat facts;
    output->exists = stat(path, &facts) == 0;
    if (!output->exists) {
        mode_t mask = umask(0);
        umask(mask);
        output->mode = 0666 & ~mask;
        return errno == ENOENT && resolve_new(path, output->path) && folder_is_writable(output->path);
    }
    output->mode = facts.st_mode & 0777;
    output->is_stream = !S_ISREG(facts.st_mode) || is_standard_output(path);
    output->mixes_with_report = !S_ISCHR(facts.st_mode) && is_standard_output(path);
    errno = EISDIR;
    if (S_ISDIR(facts.st_mode) || access(path, W_OK) < 0)
        return false;
    return output->is_stream || (realpath(path, output->path) && folder_is_writable(output->path));
}

static jm_status find_outputs(const struct task *task, struct outputs *outputs, struct failure *failure) {
    outputs->count = 0;
    FOR_EACH_MATRIX (matrix, task) {
        if (!matrix->destination)
            continue;
        struct output *output = &outputs->items[outputs->count++];
        *output = (struct output){.matrix = matrix};
        if (target_choose(&output->target, matrix, failure))
            return INVALID("-o %s=%s: %s", matrix->name, ESCAPED(matrix->destination), failure->text);
        if (!locate(output))
            return blame(output, JM_ERROR_INVALID, failure);
        if (task->json && output->mixes_with_report)
            return INVALID("-o %s=%s and --json would both go to standard output", matrix->name,
                           ESCAPED(matrix->destination));
        struct output *other = outputs->items;
        while (other < output && (output->is_stream || strcmp(other->path, output->path) != 0))
            other++;
        if (other < output && !target_join(&other->target, &output->target))
            return INVALID("-o saves both %s and %s as %s", other->matrix->name, matrix->name,
                           ESCAPED(matrix->destination));
        outputs->count -= other < output;
    }
    for (const struct output *output = outputs->items; output < outputs->items + outputs->count; output++)
        if (target_loses_tensors(&output->target))
            return INVALID("-o %s=%s: what else the file holds would be lost; save to a new file",
                           output->matrix->name, ESCAPED(output->matrix->destination));
    return JM_OK;
}

jm_status check_destinations(const struct task *task, struct failure *failure) {
    struct outputs outputs;
    return find_outputs(task, &outputs, failure);
}

/* Makes an empty file in the folder of `path`, and returns its descriptor; or -1, with `name` left "". */
static int make_temporary(const char *path, char name[PATH_MAX]) {
    snprintf(name, PATH_MAX, "%.*s/.jmctl-XXXXXX", (int)(strrchr(path, '/') - path), path);
    int descriptor = mkstemp(name);
    if (descriptor < 0)
        *name = '\0';
    return descriptor;
}

static FILE *open_output(struct output *output) {
    /* Opening it anew would empty a file that the shell appends to. */
    if (is_standard_output(output->target.path))
        return fdopen(dup(STDOUT_FILENO), "wb");
    if (output->is_stream)
        return fopen(output->target.path, "wb");
    int descriptor = make_temporary(output->path, output->fresh);
    if (descriptor < 0)
        return NULL;
    fchmod(descriptor, output->mode); /* some file systems have no modes */
    FILE *stream = fdopen(descriptor, "wb");
    if (!stream)
        close(descriptor);
    return stream;
}

static jm_status write_output(struct output *output, struct failure *failure) {
    FILE *stream = open_output(output);
    if (!stream)
        return blame(output, JM_ERROR_SYSTEM, failure);
    jm_status status = JM_OK;
    if (!target_write(&output->target, stream))
        status = FAIL_NO_MEMORY(failure);
    else if (interrupted())
        status = FAIL(failure, JM_ERROR_CANCELLED, "cancelled");
    else if (ferror(stream) || fflush(stream) == EOF || (!output->is_stream && fsync(fileno(stream)) < 0))
        status = blame(output, JM_ERROR_SYSTEM, failure);
    if (fclose(stream) == EOF && !status)
        status = blame(output, JM_ERROR_SYSTEM, failure);
    return status;
}

/* While a later move may still fail, the file that this one replaces is kept aside. */
static jm_status move_into_place(struct output *output, bool is_last, struct failure *failure) {
    if (output->exists && !is_last) {
        int descriptor = make_temporary(output->path, output->old);
        if (descriptor < 0)
            return blame(output, JM_ERROR_SYSTEM, failure);
        close(descriptor);
        if (rename(output->path, output->old) < 0) {
            jm_status status = blame(output, JM_ERROR_SYSTEM, failure);
            unlink(output->old);
            *output->old = '\0';
            return status;
        }
    }
    output->is_in_place = rename(output->fresh, output->path) == 0;
    return output->is_in_place ? JM_OK : blame(output, JM_ERROR_SYSTEM, failure);
}

static void clean_up(const struct output *output, bool succeeded) {
    if (*output->fresh && !output->is_in_place)
        unlink(output->fresh);
    if (*output->old && succeeded)
        unlink(output->old);
    else if (*output->old)
        rename(output->old, output->path);
    else if (output->is_in_place && !succeeded)
        unlink(output->path);
}

jm_status save_outputs(const struct task *task, struct failure *failure) {
    struct outputs outputs;
    jm_status status = find_outputs(task, &outputs, failure);
    /* These would end the process with its temporary files still there. */
    signal(SIGXFSZ, SIG_IGN);
    void (*on_broken_pipe)(int) = signal(SIGPIPE, SIG_IGN);
    interrupts_catch(0);
    for (int i = 0; !status && i < outputs.count; i++)
        status = write_output(&outputs.items[i], failure);
    for (int i = 0; !status && i < outputs.count; i++)
        if (!outputs.items[i].is_stream)
            status = move_into_place(&outputs.items[i], i == outputs.count - 1, failure);
    for (int i = 0; i < outputs.count; i++)
        clean_up(&outputs.items[i], !status);
    interrupts_release();
    signal(SIGPIPE, on_broken_pipe);
    return status ? FAIL(failure, status, "%s; no file was written", failure->text) : JM_OK;
}
