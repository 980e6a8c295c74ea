/* Each rate is the text of a symbolic link. That is made in one step, so the first of several processes wins,
 * and reading it takes no descriptor. */
#include "client/blas/runtime/rate_cache.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RATE_TEXT = 24 };

/* Returns where the cache folder's own name ends in the path, or 0 if there is no such folder. */
static size_t path_of(const char *name, char path[PATH_MAX]) {
    const char *caches = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    bool has_caches = caches && *caches == '/';
    const char *root = has_caches ? caches : home;
    if (!root || *root != '/' ||
        snprintf(path, PATH_MAX, "%s%s/jm/blas/%s", root, has_caches ? "" : "/.cache", name) >= PATH_MAX)
        return 0;
    return strlen(root);
}

/* 0 if it is missing or damaged. */
static double read_rate(const char *path) {
    char text[RATE_TEXT] = "", *end;
    if (readlink(path, text, sizeof text - 1) < 0)
        return 0;
    long long rate = strtoll(text, &end, 10);
    if (!*end && rate > 0)
        return (double)rate;
    unlink(path);
    return 0;
}

static void make_folders(char *path, size_t from) {
    for (char *slash = path + from; slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

double cached_rate(const char *name, double (*measure)(const void *argument), const void *argument) {
    char path[PATH_MAX], text[RATE_TEXT];
    size_t root_length = path_of(name, path);
    double rate = root_length ? read_rate(path) : 0;
    if (rate > 0)
        return rate;
    rate = round(measure(argument));
    if (!root_length || !isfinite(rate))
        return rate;
    make_folders(path, root_length);
    snprintf(text, sizeof text, "%lld", (long long)rate);
    double winner = symlink(text, path) ? read_rate(path) : 0;
    return winner > 0 ? winner : rate;
}
