/* The disk cache of compiled programs: damage is only a miss, and its size is bounded. Needs no GPU. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/backends/cuda/jit/cache.h"
#include "tests/unit/cmocka.h"

enum { ENTRIES_THAT_FIT = 3 };

static const char image[100] = "machine code";
static char folder[32];
static const struct cache cache = {folder, ENTRIES_THAT_FIT *(sizeof image + 16)};

static glob_t list_files(void) {
    char pattern[PATH_MAX];
    glob_t files = {0};
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob(pattern, 0, NULL, &files);
    return files;
}

static int make_folder(void **state) {
    (void)state;
    return !mkdtemp(strcpy(folder, "/tmp/jm-cache-XXXXXX"));
}

static int remove_folder(void **state) {
    (void)state;
    glob_t files = list_files();
    for (size_t i = 0; i < files.gl_pathc; i++)
        unlink(files.gl_pathv[i]);
    globfree(&files);
    return rmdir(folder);
}

static bool holds(const char *key) {
    char *found = cache_find(&cache, key);
    if (!found)
        return false;
    assert_memory_equal(found, image, sizeof image);
    free(found);
    return true;
}

static int open_fresh_entry(void) {
    cache_keep(&cache, "key", image, sizeof image);
    assert_true(holds("key"));
    glob_t files = list_files();
    assert_int_equal(files.gl_pathc, 1);
    int file = open(files.gl_pathv[0], O_RDWR);
    globfree(&files);
    return file;
}

static void damage_anywhere_is_a_miss_and_is_repaired(void **state) {
    (void)state;
    int file = open_fresh_entry();
    off_t size = lseek(file, 0, SEEK_END);
    close(file);
    for (off_t at = 0; at < size; at++) {
        char byte;
        assert_int_equal(pread(file = open_fresh_entry(), &byte, 1, at), 1);
        assert_int_equal(pwrite(file, &(char){(char)(byte ^ 1)}, 1, at), 1);
        close(file);
        assert_false(holds("key"));
        assert_int_equal(ftruncate(file = open_fresh_entry(), at), 0);
        close(file);
        assert_false(holds("key"));
    }
}

/* A file's clock is coarse, so this moves the past further away instead of waiting. */
static void age_all(void) {
    glob_t files = list_files();
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct stat status;
        assert_int_equal(stat(files.gl_pathv[i], &status), 0);
        status.st_mtim.tv_sec -= 10;
        assert_int_equal(
            utimensat(AT_FDCWD, files.gl_pathv[i], (struct timespec[]){status.st_atim, status.st_mtim}, 0),
            0);
    }
    globfree(&files);
}

static void the_least_recently_used_entry_goes(void **state) {
    (void)state;
    static const char *const keys[] = {"first", "second", "third", "fourth"};
    for (int i = 0; i <= ENTRIES_THAT_FIT; i++) {
        cache_keep(&cache, keys[i], image, sizeof image);
        age_all();
        assert_true(holds("first"));
    }
    for (int i = 0; i <= ENTRIES_THAT_FIT; i++)
        assert_int_equal(holds(keys[i]), i != 1);
}

static void a_missing_folder_is_a_miss(void **state) {
    (void)state;
    const struct cache missing = {"/nonexistent/jm", cache.most_bytes};
    cache_keep(&missing, "key", image, sizeof image);
    assert_null(cache_find(&missing, "key"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(damage_anywhere_is_a_miss_and_is_repaired, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(the_least_recently_used_entry_goes, make_folder, remove_folder),
        cmocka_unit_test(a_missing_folder_is_a_miss)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
