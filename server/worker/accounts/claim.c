#include "server/worker/accounts/claim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "proto/arithmetic.h"
#include "proto/quantity.h"

void claims_open(struct claims *claims, struct budget *budget, int watches, uint32_t holder,
                 bool admits_many) {
    claims->budget = budget;
    claims->watches = watches;
    claims->holder = holder;
    claims->most_each = BUDGET_CLAIMS;
    claims->must_watch = admits_many;
    if (!admits_many)
        return;
    char text[32];
    FILE *file = fopen("/proc/sys/fs/inotify/max_user_watches", "re");
    if (file && fgets(text, sizeof text, file))
        claims->most_each = MIN(BUDGET_CLAIMS, strtoul(text, NULL, 10));
    if (file)
        fclose(file);
    claims->most_each -= claims->most_each / 4;
}

static int compare(const void *x, const void *y) {
    return *(const int *)x - *(const int *)y;
}

/* The first `count` of watch_numbers are either all that live, or some that have ended. */
static void forget_watches(struct claims *claims, size_t count, bool are_alive) {
    qsort(claims->watch_numbers, count, sizeof(int), compare);
    for (struct claim *claim = claims->budget->claims; claim < claims->budget->claims + claims->budget->end;
         claim++)
        if (claim->watch &&
            !bsearch(&claim->watch, claims->watch_numbers, count, sizeof(int), compare) == are_alive)
            claim->watch = 0;
}

/* For when events were lost. */
static void recount_watches(struct claims *claims) {
    static const char lead[] = "inotify wd:";
    char line[256];
    snprintf(line, sizeof line, "/proc/self/fdinfo/%d", claims->watches);
    FILE *list = fopen(line, "re");
    if (!list)
        return;
    size_t count = 0;
    while (count < BUDGET_CLAIMS && fgets(line, sizeof line, list))
        if (strncmp(line, lead, strlen(lead)) == 0)
            claims->watch_numbers[count++] = (int)strtol(line + strlen(lead), NULL, 16);
    if (feof(list))
        forget_watches(claims, count, true);
    fclose(list);
}

static void forget_closed_files(struct claims *claims) {
    struct inotify_event events[1024];
    for (ssize_t size; claims->watches >= 0 && (size = read(claims->watches, events, sizeof events)) > 0;) {
        size_t count = size / sizeof *events;
        bool overflowed = false;
        for (size_t i = 0; i < count; i++) {
            claims->watch_numbers[i] = events[i].wd;
            overflowed |= (events[i].mask & IN_Q_OVERFLOW) != 0;
        }
        if (overflowed)
            recount_watches(claims);
        else
            forget_watches(claims, count, false);
    }
}

/* A memfd cannot move, so the only event is the watch's end. */
static jm_status watch(const struct claims *claims, struct claim *claim, int memfd, struct failure *failure) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    int number = inotify_add_watch(claims->watches, path, IN_MOVE_SELF);
    claim->watch = MAX(number, 0);
    return number < 0 && claims->must_watch ? FAIL_ERRNO(failure, "watching the memfd with inotify") : JM_OK;
}

/* All but the claim on one file, whose place is found as well. */
struct survey {
    uint64_t own_bytes, all_bytes;
    uint32_t own_claims;
    struct claim *same, *vacant;
};

static struct survey survey(struct budget *budget, uint32_t uid, uint64_t inode) {
    struct survey found = {0};
    struct claim *end = budget->claims, *old_end = end + budget->end;
    for (struct claim *claim = budget->claims; claim < old_end; claim++) {
        if (!claim->watch && !claim->holders[0] && !claim->holders[1]) {
            found.vacant = found.vacant ? found.vacant : claim;
            continue;
        }
        end = claim + 1;
        if (inode && claim->inode == inode) {
            found.same = claim;
            continue;
        }
        found.all_bytes += claim->bytes;
        found.own_bytes += claim->uid == uid ? claim->bytes : 0;
        found.own_claims += claim->uid == uid;
    }
    if (!found.vacant && end < budget->claims + BUDGET_CLAIMS)
        found.vacant = end;
    budget->end = MIN(end - budget->claims + 1, BUDGET_CLAIMS);
    return found;
}

static jm_status admit(const struct claims *claims, const struct limits *limits, const struct survey *found,
                       uint32_t uid, const struct memory *memory, uint64_t bytes, struct failure *failure) {
    const struct limit *limit = &limits->machine_memory;
    char most[QUANTITY_TEXT], held[QUANTITY_TEXT], asked[QUANTITY_TEXT];
    if (found->all_bytes + bytes > limit->all)
        return FAIL(failure, JM_ERROR_LIMIT,
                    "the memory budget for all users is %s, 70%% of the machine's memory or of the daemon's "
                    "cgroup's; "
                    "they have %s, and user %u asked for %s more%s",
                    bytes_text(limit->all, most), bytes_text(found->all_bytes, held), uid,
                    bytes_text(bytes, asked),
                    memory->on_device || !limits->counts_host_buffers
                        ? ""
                        : " (jmd --max-host-memory, if set above that memory, leaves host buffers out of the "
                          "budget)");
    if (found->own_bytes + bytes > limit->each)
        return FAIL(failure, JM_ERROR_LIMIT,
                    "the share of the memory budget for a user is %s; user %u has %s and asked for %s more "
                    "(jmd --max-%s-memory)",
                    bytes_text(limit->each, most), uid, bytes_text(found->own_bytes, held),
                    bytes_text(bytes, asked), memory->on_device ? "device" : "host");
    if (!found->same && (!found->vacant || found->own_claims >= claims->most_each))
        return FAIL(failure, JM_ERROR_LIMIT,
                    "the daemon can keep track of no more buffers and queues; user %u has %u", uid,
                    found->own_claims);
    return JM_OK;
}

static jm_status take(struct claims *claims, const struct limits *limits, uint32_t uid,
                      const struct memory *memory, uint64_t bytes, int memfd, struct claim **taken,
                      struct failure *failure) {
    uint64_t inode = memfd < 0 ? 0 : memory->identity;
    forget_closed_files(claims);
    struct survey found = survey(claims->budget, uid, inode);
    struct claim *claim = found.same ? found.same : found.vacant;
    /* Whoever maps a file that has grown pays for all of it. */
    if (!found.same || bytes > claim->bytes) {
        if (admit(claims, limits, &found, uid, memory, bytes, failure))
            return JM_ERROR_LIMIT;
        claim->inode = inode;
        claim->bytes = bytes;
        claim->uid = uid;
    }
    if (memfd >= 0 && !claim->watch && watch(claims, claim, memfd, failure))
        return failure->code;
    claim->holders[claims->holder / 64] |= UINT64_C(1) << claims->holder % 64;
    claims->uses[claim - claims->budget->claims]++;
    *taken = claim;
    return JM_OK;
}

static jm_status lock_and_take(struct claims *claims, const struct limits *limits, uint32_t uid,
                               const struct memory *memory, uint64_t bytes, int memfd, struct claim **claim,
                               struct failure *failure) {
    /* A worker that is stopped with the lock must not make this one look hung. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    int error = pthread_mutex_timedlock(&claims->budget->lock, &deadline);
    if (error == EOWNERDEAD) {
        pthread_mutex_consistent(&claims->budget->lock);
        recount_watches(claims);
    } else if (error) {
        return FAIL(failure, JM_ERROR_SYSTEM, "another device's worker does not let go of the memory budget");
    }
    jm_status status = take(claims, limits, uid, memory, bytes, memfd, claim, failure);
    pthread_mutex_unlock(&claims->budget->lock);
    return status;
}

jm_status claim_take(struct claims *claims, const struct limits *limits, uint32_t uid,
                     const struct memory *memory, int memfd, struct claim **claim, struct failure *failure) {
    return lock_and_take(claims, limits, uid, memory, limits_buffer_bytes(limits, memory), memfd, claim,
                         failure);
}

jm_status claim_take_bytes(struct claims *claims, const struct limits *limits, uint32_t uid, uint64_t bytes,
                           struct claim **claim, struct failure *failure) {
    return lock_and_take(claims, limits, uid, &(struct memory){0}, bytes, -1, claim, failure);
}

void claim_release(struct claims *claims, struct claim *claim) {
    if (claim && --claims->uses[claim - claims->budget->claims] == 0)
        claim_let_go(claim, claims->holder);
}
