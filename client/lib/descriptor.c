#include "client/lib/descriptor.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "proto/standard.h"

enum { MOST_TRIES = 100 };

/* The serial tells apart two descriptors that had the same number and the same file. */
struct record {
    uint64_t serial;
    dev_t device;
    ino_t inode;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *records; /* by number */
static int record_count;
static uint64_t last_serial;

static void lock_records(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_records(void) {
    pthread_mutex_unlock(&lock);
}

static bool is_ours(struct descriptor descriptor) {
    if (!descriptor.serial || records[descriptor.number].serial != descriptor.serial)
        return false;
    const struct record *record = &records[descriptor.number];
    struct stat file;
    int result = fstat(descriptor.number, &file);
    /* Want of memory says nothing about whose it is, and a wrong "no" would leak it. */
    for (int tries = 0; result < 0 && errno == ENOMEM && tries < MOST_TRIES; tries++)
        result = fstat(descriptor.number, &file);
    return result == 0 && file.st_dev == record->device && file.st_ino == record->inode;
}

static void close_if_ours(struct descriptor descriptor) {
    if (!is_ours(descriptor))
        return;
    close(descriptor.number);
    records[descriptor.number].serial = 0;
}

static void in_child_of_fork(void) {
    for (int number = 0; number < record_count; number++)
        close_if_ours((struct descriptor){number, records[number].serial});
    unlock_records();
}

static void watch_for_fork(void) {
    pthread_atfork(lock_records, unlock_records, in_child_of_fork);
}

static bool make_room(int number) {
    if (number < record_count)
        return true;
    struct record *grown = reallocarray(records, number, 2 * sizeof *records);
    if (!grown)
        return false;
    memset(grown + record_count, 0, (2 * number - record_count) * sizeof *records);
    records = grown;
    record_count = 2 * number;
    return true;
}

static struct descriptor record(int number) {
    struct stat file;
    if (number < 0)
        return (struct descriptor){0};
    if (!make_room(number) || fstat(number, &file) < 0) {
        close(number);
        return (struct descriptor){0};
    }
    records[number] = (struct record){++last_serial, file.st_dev, file.st_ino};
    return (struct descriptor){number, last_serial};
}

enum kind { SOCKET, MEMFD, COPY, SOCKET_PAIR, PIPE };

/* Makes one descriptor or two. The argument points to a memfd's name or a copy's original. */
static bool call_system(enum kind kind, const void *argument, int numbers[2]) {
    const int stream = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
    if (kind == SOCKET_PAIR)
        return socketpair(AF_UNIX, stream, 0, numbers) == 0;
    if (kind == PIPE)
        return pipe2(numbers, O_CLOEXEC) == 0;
    numbers[0] = kind == SOCKET  ? socket(AF_UNIX, stream, 0)
                 : kind == MEMFD ? memfd_create(argument, MFD_CLOEXEC | MFD_ALLOW_SEALING)
                                 : fcntl(*(const int *)argument, F_DUPFD_CLOEXEC, FIRST_FREE_DESCRIPTOR);
    return numbers[0] >= 0;
}

static bool is_standard(int number) {
    return number >= 0 && number < FIRST_FREE_DESCRIPTOR;
}

/* Another thread may free a standard number after the filling. Whatever lands there may have been printed to
 * already, so it is dropped. */
static void make_numbers(enum kind kind, const void *argument, int numbers[2]) {
    unsigned filled = 0;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        filled |= standard_fill();
        if (!call_system(kind, argument, numbers))
            numbers[0] = numbers[1] = -1;
        if (!is_standard(numbers[0]) && !is_standard(numbers[1]))
            break;
        for (int i = 0; i < 2 && numbers[i] >= 0; i++) {
            close(numbers[i]);
            numbers[i] = -1;
        }
        errno = EBUSY;
    }
    standard_vacate(filled);
}

static bool make(enum kind kind, const void *argument, struct descriptor *made, int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_fork);
    lock_records();
    int numbers[2] = {-1, -1};
    make_numbers(kind, argument, numbers);
    bool has_all = true;
    for (int i = 0; i < count; i++) {
        made[i] = record(numbers[i]);
        has_all &= made[i].serial != 0;
    }
    for (int i = 0; i < count && !has_all; i++)
        close_if_ours(made[i]);
    unlock_records();
    return has_all;
}

bool descriptor_socket(struct descriptor *made) {
    return make(SOCKET, NULL, made, 1);
}

bool descriptor_socket_pair(struct descriptor made[2]) {
    return make(SOCKET_PAIR, NULL, made, 2);
}

bool descriptor_pipe(struct descriptor made[2]) {
    return make(PIPE, NULL, made, 2);
}

bool descriptor_memfd(const char *name, struct descriptor *made) {
    return make(MEMFD, name, made, 1);
}

bool descriptor_copy(int original, struct descriptor *made) {
    return make(COPY, &original, made, 1);
}

bool descriptor_is_ours(struct descriptor descriptor) {
    lock_records();
    bool answer = is_ours(descriptor);
    unlock_records();
    return answer;
}

void descriptor_close(struct descriptor descriptor) {
    lock_records();
    close_if_ours(descriptor);
    unlock_records();
}

int descriptor_give_away(struct descriptor descriptor) {
    lock_records();
    records[descriptor.number].serial = 0;
    unlock_records();
    return descriptor.number;
}
