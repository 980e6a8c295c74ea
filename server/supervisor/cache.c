#include "server/supervisor/cache.h"

#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "proto/channel.h"
#include "proto/hash.h"
#include "server/log.h"
#include "server/supervisor/kind.h"
#include "server/supervisor/options.h"

enum { MAX_CACHE_BYTES = 4 << 20, NAME_ROOM = 32 };

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Returns how many bytes were read; none if the file cannot be. */
static size_t read_file(const char *path, void *bytes, size_t capacity) {
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    size_t size = fread(bytes, 1, capacity, file);
    fclose(file);
    return size;
}

static uint64_t hash_contents(uint64_t hash, const char *path) {
    char text[1024];
    return hash_bytes(hash, text, read_file(path, text, sizeof text));
}

/* Access counts too: a batch scheduler hides devices from a job by denying it. */
static uint64_t hash_identity(uint64_t hash, const char *path) {
    struct stat file = {0};
    stat(path, &file);
    uint64_t facts[] = {file.st_ino,
                        file.st_rdev,
                        file.st_size,
                        S_ISREG(file.st_mode) ? file.st_mtim.tv_sec : 0,
                        S_ISREG(file.st_mode) ? file.st_mtim.tv_nsec : 0,
                        S_ISCHR(file.st_mode) && access(path, R_OK | W_OK) == 0};
    return hash_bytes(hash, facts, sizeof facts);
}

static uint64_t hash_matches(uint64_t hash, const char *pattern, uint64_t (*add)(uint64_t, const char *)) {
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        hash = add(hash_text(hash, found.gl_pathv[i]), found.gl_pathv[i]);
    globfree(&found);
    return hash;
}

/* The variables that steer drivers, the loader and jm's workers, in any order. */
static uint64_t hash_environment(void) {
    static const char *const prefixes[] = {"CUDA_", "NVIDIA_", "ZE_", "NEO", "LD_", "JM_"};
    uint64_t sum = 0;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < LENGTH(prefixes); i++)
            if (strstr(*variable, prefixes[i]) == *variable && strstr(*variable, "JM_SOCKET=") != *variable)
                sum += hash_text(0, *variable);
    return sum;
}

static uint64_t current_key(void) {
    static const char *const contents[] = {"/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version",
                                           "/sys/devices/system/cpu/online",
                                           "/sys/class/drm/renderD*/device/uevent"};
    /* The loader's cache is rewritten whenever a driver's libraries are installed. */
    static const char *const identities[] = {"/dev/nvidia[0-9]*", "/dev/dri/renderD*", "/etc/ld.so.cache"};
    uint64_t hash = hash_text(hash_environment(), JM_RELEASE);
    hash = hash_text(hash, options.devices ? options.devices : "");
    hash = hash_bytes(hash, &options.threads, sizeof options.threads);
    hash = hash_bytes(hash, &(unsigned){uv_available_parallelism()}, sizeof(unsigned));
    for (size_t i = 0; i < LENGTH(contents); i++)
        hash = hash_matches(hash, contents[i], hash_contents);
    for (size_t i = 0; i < LENGTH(identities); i++)
        hash = hash_matches(hash, identities[i], hash_identity);
    for (struct kind *kind = kinds; kind < kinds + KIND_COUNT; kind++)
        if (kind_is_installed(kind))
            hash = hash_identity(hash, kind_program(kind));
    return hash;
}

static bool make_private_folder(const char *path) {
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    mkdir(dirname(parent), 0700);
    mkdir(path, 0700);
    struct stat folder;
    return stat(path, &folder) == 0 && S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() &&
           !(folder.st_mode & (S_IWGRP | S_IWOTH)) && chmod(path, 0700) == 0;
}

const char *cache_folder(void) {
    static char path[PATH_MAX - NAME_ROOM];
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && *caches == '/')
        snprintf(path, sizeof path, "%s/jm", caches);
    else if (home && *home == '/')
        snprintf(path, sizeof path, "%s/.cache/jm", home);
    return *path && make_private_folder(path) ? path : "";
}

static bool cache_path(char path[PATH_MAX], const char *name) {
    const char *folder = cache_folder();
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return *folder;
}

Cache__File *cache_load(void) {
    char path[PATH_MAX];
    uint8_t *bytes = cache_path(path, "inventory") ? malloc(MAX_CACHE_BYTES) : NULL;
    if (!bytes)
        return NULL;
    Cache__File *file = NULL;
    size_t size = read_file(path, bytes, MAX_CACHE_BYTES);
    if (size >= sizeof(uint64_t)) {
        size -= sizeof(uint64_t);
        uint64_t checksum = hash_bytes(0, bytes, size);
        if (memcmp(bytes + size, &checksum, sizeof checksum) == 0)
            file = cache__file__unpack(NULL, size, bytes);
    }
    free(bytes);
    if (file && file->key == current_key())
        return file;
    message_free(file);
    return NULL;
}

static bool file_holds(const char *path, const void *bytes, size_t size) {
    uint8_t *held = malloc(size + 1);
    bool same = held && read_file(path, held, size + 1) == size && memcmp(held, bytes, size) == 0;
    free(held);
    return same;
}

static bool replace_file(const char *path, char *draft, const void *bytes, size_t size) {
    if (file_holds(path, bytes, size))
        return true;
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool written = write(descriptor, bytes, size) == (ssize_t)size;
    if (close(descriptor) == 0 && written && rename(draft, path) == 0)
        return true;
    unlink(draft);
    return false;
}

void cache_save(Cache__File *file) {
    char path[PATH_MAX], draft[PATH_MAX];
    if (!cache_path(path, "inventory") || !cache_path(draft, "inventory.XXXXXX")) {
        log_line(LOG_INFO, "nothing is cached: neither XDG_CACHE_HOME nor HOME gives a private folder");
        return;
    }
    file->key = current_key();
    size_t size = cache__file__get_packed_size(file);
    uint8_t *bytes = malloc(size + sizeof(uint64_t));
    if (bytes) {
        uint64_t checksum = hash_bytes(0, bytes, cache__file__pack(file, bytes));
        memcpy(bytes + size, &checksum, sizeof checksum);
    }
    if (!bytes || !replace_file(path, draft, bytes, size + sizeof(uint64_t)))
        log_line(LOG_INFO, "cannot write %s: %m", path);
    free(bytes);
}
