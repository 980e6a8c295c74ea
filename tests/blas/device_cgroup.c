/* Preloaded, it plays a device cgroup: /dev lies under $MOCK_ROOT, and the file $MOCK_DENIED is refused. */
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    __typeof__(glob) *real = dlsym(RTLD_NEXT, "glob");
    const char *root = getenv("MOCK_ROOT");
    char moved[PATH_MAX];
    snprintf(moved, sizeof moved, "%s%s", root && strncmp(pattern, "/dev/", 5) == 0 ? root : "", pattern);
    return real(moved, flags, on_error, found);
}

int access(const char *path, int mode) {
    __typeof__(access) *real = dlsym(RTLD_NEXT, "access");
    const char *denied = getenv("MOCK_DENIED"), *name = strstr(path, "/dev/");
    if (!denied || !name || strcmp(name + 5, denied) != 0)
        return real(path, mode);
    errno = EPERM;
    return -1;
}
