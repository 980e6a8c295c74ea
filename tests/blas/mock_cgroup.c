/* Preloaded, it plays a cgroup: /dev and /sys/fs/cgroup lie under $MOCK_ROOT, and /dev/$MOCK_DENIED is
 * refused. */
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *move(const char *path, const char *folder, char moved[PATH_MAX]) {
    const char *root = getenv("MOCK_ROOT");
    snprintf(moved, PATH_MAX, "%s%s", root && strncmp(path, folder, strlen(folder)) == 0 ? root : "", path);
    return moved;
}

FILE *fopen(const char *path, const char *mode) {
    __typeof__(fopen) *real = dlsym(RTLD_NEXT, "fopen");
    char moved[PATH_MAX];
    return real(move(path, "/sys/fs/cgroup", moved), mode);
}

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    __typeof__(glob) *real = dlsym(RTLD_NEXT, "glob");
    char moved[PATH_MAX];
    return real(move(pattern, "/dev/", moved), flags, on_error, found);
}

int access(const char *path, int mode) {
    __typeof__(access) *real = dlsym(RTLD_NEXT, "access");
    const char *denied = getenv("MOCK_DENIED"), *name = strstr(path, "/dev/");
    if (!denied || !name || strcmp(name + 5, denied) != 0)
        return real(path, mode);
    errno = EPERM;
    return -1;
}
