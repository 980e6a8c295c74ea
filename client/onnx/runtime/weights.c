#include "client/onnx/runtime/weights.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "client/lib/private_daemon.h"
#include "proto/hash.h"
#include "proto/standard.h"

enum { FOLDER_BYTES = PATH_MAX - 32 };

jm_status weights_add(struct weights *weights, jm_type type, const void *bytes, uint64_t size, size_t *index,
                      struct failure *failure) {
    struct weight *all = reallocarray(weights->all, weights->count + 1, sizeof *all);
    if (!all)
        return FAIL_NO_MEMORY(failure);
    weights->all = all;
    all[ *index = weights->count++] =
        (struct weight){type, bytes, size, hash_bytes(0, bytes, size), .file = -1};
    return JM_OK;
}

/* /var/tmp is on a disk, where /tmp is often in memory. */
static bool find_folder(char folder[FOLDER_BYTES]) {
    const char *parent = secure_getenv("TMPDIR");
    if (!parent || !*parent)
        parent = access("/var/tmp", W_OK) ? "/tmp" : "/var/tmp";
    snprintf(folder, FOLDER_BYTES, "%s/jm-weights-%u", parent, geteuid());
    struct stat about;
    if ((mkdir(folder, 0700) && errno != EEXIST) || lstat(folder, &about))
        return false;
    errno = EPERM;
    return is_private_folder(&about);
}

/* Each user of a file holds a shared lock on it, so this also clears up after those that were killed. */
static void remove_unused(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int file = *entry->d_name == '.' ? -1 : openat(dirfd(listing), entry->d_name, O_RDWR | O_CLOEXEC);
        if (file < 0)
            continue;
        if (flock(file, LOCK_EX | LOCK_NB) == 0) {
            unlinkat(dirfd(listing), entry->d_name, 0);
            flock(file, LOCK_UN); /* or a child that another thread forks just now would keep it */
        }
        close(file);
    }
    closedir(listing);
}

static int held(int file) {
    file = above_standard(file);
    while (file >= 0 && flock(file, LOCK_SH) && errno == EINTR)
        continue;
    return file;
}

static bool move_bytes(int file, const struct weight *weight, char *into) {
    for (uint64_t done = 0; done < weight->size;) {
        off_t offset = (off_t)(weight->offset + done);
        errno = ENODATA;
        ssize_t length = into ? pread(file, into + done, weight->size - done, offset)
                              : pwrite(file, (const char *)weight->bytes + done, weight->size - done, offset);
        if (length <= 0 && errno != EINTR)
            return false;
        done += length > 0 ? length : 0;
    }
    return true;
}

/* A file gets its name once it is whole. Of processes that write at once, all take the first one's. */
static int write_file(const struct weights *weights, const char *path) {
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int file = held(mkostemp(draft, O_CLOEXEC));
    if (file < 0)
        return -1;
    bool is_whole = true;
    for (size_t i = weights->saved; is_whole && i < weights->count; i++)
        is_whole = move_bytes(file, &weights->all[i], NULL);
    int error = errno, other = is_whole && link(draft, path) ? held(open(path, O_RDONLY | O_CLOEXEC)) : -1;
    unlink(draft);
    if (is_whole && other < 0)
        return file;
    close(file);
    errno = error;
    return other;
}

jm_status weights_save(struct weights *weights, struct failure *failure) {
    if (weights->saved == weights->count)
        return JM_OK;
    uint64_t hash = 0, offset = 0;
    for (struct weight *weight = weights->all + weights->saved; weight < weights->all + weights->count;
         weight++) {
        hash = hash_bytes(hash, &weight->hash, sizeof weight->hash);
        weight->offset = offset;
        offset += weight->size;
    }
    char folder[FOLDER_BYTES], path[PATH_MAX];
    int file = -1;
    if (find_folder(folder)) {
        remove_unused(folder);
        snprintf(path, sizeof path, "%s/%016" PRIx64, folder, hash);
        if ((file = held(open(path, O_RDONLY | O_CLOEXEC))) < 0)
            file = write_file(weights, path);
    }
    if (file < 0)
        return FAIL(failure, JM_ERROR_SYSTEM,
                    "cannot save the weights in %.500s (%m); TMPDIR names another place", folder);
    for (; weights->saved < weights->count; weights->saved++) {
        weights->all[weights->saved].file = file;
        weights->all[weights->saved].bytes = NULL;
    }
    return JM_OK;
}

jm_status weight_read(const struct weight *weight, void **copy, struct failure *failure) {
    if (!(*copy = malloc(weight->size)))
        return FAIL_NO_MEMORY(failure);
    if (weight->bytes)
        memcpy(*copy, weight->bytes, weight->size);
    else if (!move_bytes(weight->file, weight, *copy) || hash_bytes(0, *copy, weight->size) != weight->hash)
        return FAIL(failure, JM_ERROR_SYSTEM,
                    "the file of saved weights was closed or changed: load the model again");
    return JM_OK;
}

void weights_free(struct weights *weights) {
    for (size_t i = 0; i < weights->saved; i++)
        if (!i || weights->all[i].file != weights->all[i - 1].file)
            close(weights->all[i].file);
    char folder[FOLDER_BYTES];
    if (weights->saved && find_folder(folder))
        remove_unused(folder);
    free(weights->all);
}
