#include "server/backends/cuda/jit/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "proto/hash.h"

#define PREFIX "cuda-program-"

/* A file is the image, then the key, then the hash of both. */

static uint64_t checksum(const char *image, size_t size, const char *key) {
    return hash_text(hash_bytes(0, image, size), key);
}

static bool entry_path(const struct cache *cache, const char *key, const char *suffix, char path[PATH_MAX]) {
    return cache->folder && snprintf(path, PATH_MAX, "%s/" PREFIX "%016" PRIx64 "%s", cache->folder,
                                     hash_text(0, key), suffix) < PATH_MAX;
}

static bool is_sound(const char *bytes, size_t size, const char *key) {
    uint64_t hash;
    size_t key_size = strlen(key);
    if (size <= key_size + sizeof hash)
        return false;
    size -= key_size + sizeof hash;
    memcpy(&hash, bytes + size + key_size, sizeof hash);
    return memcmp(bytes + size, key, key_size) == 0 && hash == checksum(bytes, size, key);
}

char *cache_find(const struct cache *cache, const char *key) {
    char path[PATH_MAX];
    int file = entry_path(cache, key, "", path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file < 0)
        return NULL;
    struct stat status;
    bool is_plausible = fstat(file, &status) == 0 && (uint64_t)status.st_size <= cache->most_bytes;
    char *bytes = is_plausible ? malloc(status.st_size + 1) : NULL;
    if (bytes && read(file, bytes, status.st_size) == status.st_size &&
        is_sound(bytes, status.st_size, key)) {
        futimens(file, NULL);
    } else {
        free(bytes);
        bytes = NULL;
    }
    close(file);
    return bytes;
}

static bool is_before(struct timespec x, struct timespec y) {
    return x.tv_sec != y.tv_sec ? x.tv_sec < y.tv_sec : x.tv_nsec < y.tv_nsec;
}

/* Returns true if the cache was too large and lost its oldest file. Half-written ones count too. */
static bool evict_one(const struct cache *cache, DIR *folder) {
    char oldest[NAME_MAX + 1] = "";
    struct timespec oldest_time = {0};
    uint64_t total = 0;
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0 ||
            fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            S_ISDIR(status.st_mode))
            continue;
        total += status.st_size;
        if (!oldest[0] || is_before(status.st_mtim, oldest_time)) {
            snprintf(oldest, sizeof oldest, "%s", entry->d_name);
            oldest_time = status.st_mtim;
        }
    }
    return total > cache->most_bytes && unlinkat(dirfd(folder), oldest, 0) == 0;
}

static bool write_entry(int file, const char *key, const char *image, size_t size) {
    uint64_t hash = checksum(image, size, key);
    struct iovec parts[] = {{(void *)image, size}, {(void *)key, strlen(key)}, {&hash, sizeof hash}};
    return writev(file, parts, 3) == (ssize_t)(size + strlen(key) + sizeof hash);
}

void cache_keep(const struct cache *cache, const char *key, const char *image, size_t size) {
    char path[PATH_MAX], draft[PATH_MAX];
    if (!entry_path(cache, key, "", path) || !entry_path(cache, key, ".XXXXXX", draft))
        return;
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return;
    bool is_whole = write_entry(file, key, image, size);
    if (close(file) != 0 || !is_whole || rename(draft, path) != 0)
        unlink(draft);

    DIR *folder = opendir(cache->folder);
    if (!folder)
        return;
    while (evict_one(cache, folder))
        continue;
    closedir(folder);
}
