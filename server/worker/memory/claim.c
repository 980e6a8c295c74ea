#include "server/worker/memory/claim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/param.h>
#include <unistd.h>

#include "proto/quantity.h"
#include "server/worker/memory/account.h"

static struct budget *budget;
static int watches;
static uint32_t holder, most_claims_each = BUDGET_CLAIMS;
static bool must_watch;
static uint32_t uses[BUDGET_CLAIMS];     /* by this worker */
static int watch_numbers[BUDGET_CLAIMS]; /* working memory */

void claims_open(struct budget *shared, int inotify, uint32_t own_bit, bool admits_many) {
    budget = shared;
    watches = inotify;
    holder = own_bit;
    must_watch = admits_many;
    if (!admits_many)
        return;
    char text[32];
    FILE *file = fopen("/proc/sys/fs/inotify/max_user_watches", "re");
    if (file && fgets(text, sizeof text, file))
        most_claims_each = MIN(BUDGET_CLAIMS, strtoul(text, NULL, 10));
    if (file)
        fclose(file);
    most_claims_each -= most_claims_each / 4;
}

static int compare(const void *x, const void *y) {
    return *(const int *)x - *(const int *)y;
}

/* The first `count` of watch_numbers are either all that live, or some that have ended. */
static void forget_watches(size_t count, bool are_alive) {
    qsort(watch_numbers, count, sizeof(int), compare);
    for (struct claim *claim = budget->claims; claim < budget->claims + budget->end; claim++)
        if (claim->watch && !bsearch(&claim->watch, watch_numbers, count, sizeof(int), compare) == are_alive)
            claim->watch = 0;
}

/* For when events were lost. */
static void recount_watches(void) {
    static const char lead[] = "inotify wd:";
    char line[256];
    snprintf(line, sizeof line, "/proc/self/fdinfo/%d", watches);
    FILE *list = fopen(line, "re");
    if (!list)
        return;
    size_t count = 0;
    while (count < BUDGET_CLAIMS && fgets(line, sizeof line, list))
        if (strncmp(line, lead, strlen(lead)) == 0)
            watch_numbers[count++] = (int)strtol(line + strlen(lead), NULL, 16);
    if (feof(list))
        forget_watches(count, true);
    fclose(list);
}

static void forget_closed_files(void) {
    static struct inotify_event events[1024];
    for (ssize_t size; watches >= 0 && (size = read(watches, events, sizeof events)) > 0;) {
        size_t count = size / sizeof *events;
        bool overflowed = false;
        for (size_t i = 0; i < count; i++) {
            watch_numbers[i] = events[i].wd;
            overflowed |= (events[i].mask & IN_Q_OVERFLOW) != 0;
        }
        if (overflowed)
            recount_watches();
        else
            forget_watches(count, false);
    }
}

/* A memfd cannot move, so the only event is the watch's end. */
static jm_status watch(struct claim *claim, int memfd, struct failure *failure) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd);
    int number = inotify_add_watch(watches, path, IN_MOVE_SELF);
    claim->watch = MAX(number, 0);
    return number < 0 && must_watch ? FAIL_ERRNO(failure, "watching the memfd with inotify") : JM_OK;
}

/* All but the claim on one file, whose place is found as well. */
struct survey {
    uint64_t own_bytes, all_bytes;
    uint32_t own_claims;
    struct claim *same, *vacant;
};

static struct survey survey(uint32_t uid, uint64_t inode) {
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

static jm_status admit(const struct survey *found, uint32_t uid, const struct memory *memory, uint64_t bytes,
                       struct failure *failure) {
    const struct limit *limit = &limits.machine_memory;
    char most[QUANTITY_TEXT], held[QUANTITY_TEXT], asked[QUANTITY_TEXT];
    if (found->all_bytes + bytes > limit->all)
        return FAIL(failure, JM_ERROR_LIMIT,
                    "the memory budget for all users is %s, 70%% of the machine's memory or of the daemon's "
                    "cgroup's; "
                    "they have %s, and user %u asked for %s more%s",
                    bytes_text(limit->all, most), bytes_text(found->all_bytes, held), uid,
                    bytes_text(bytes, asked),
                    memory->on_device || !limits.counts_host_buffers
                        ? ""
                        : " (jmd --max-host-memory, if set above that memory, leaves host buffers out of the "
                          "budget)");
    if (found->own_bytes + bytes > limit->each)
        return FAIL(failure, JM_ERROR_LIMIT,
                    "the share of the memory budget for a user is %s; user %u has %s and asked for %s more "
                    "(jmd --max-%s-memory)",
                    bytes_text(limit->each, most), uid, bytes_text(found->own_bytes, held),
                    bytes_text(bytes, asked), memory->on_device ? "device" : "host");
    if (!found->same && (!found->vacant || found->own_claims >= most_claims_each))
        return FAIL(failure, JM_ERROR_LIMIT,
                    "the daemon can keep track of no more buffers and queues; user %u has %u", uid,
                    found->own_claims);
    return JM_OK;
}

static jm_status take(uint32_t uid, const struct memory *memory, int memfd, struct claim **taken,
                      struct failure *failure) {
    uint64_t bytes = limits_buffer_bytes(&limits, memory), inode = memfd < 0 ? 0 : memory->identity;
    forget_closed_files();
    struct survey found = survey(uid, inode);
    struct claim *claim = found.same ? found.same : found.vacant;
    /* Whoever maps a file that has grown pays for all of it. */
    if (!found.same || bytes > claim->bytes) {
        if (admit(&found, uid, memory, bytes, failure))
            return JM_ERROR_LIMIT;
        claim->inode = inode;
        claim->bytes = bytes;
        claim->uid = uid;
    }
    if (memfd >= 0 && !claim->watch && watch(claim, memfd, failure))
        return failure->code;
    claim->holders[holder / 64] |= UINT64_C(1) << holder % 64;
    uses[claim - budget->claims]++;
    *taken = claim;
    return JM_OK;
}

jm_status claim_take(uint32_t uid, const struct memory *memory, int memfd, struct claim **claim,
                     struct failure *failure) {
    /* A worker that is stopped with the lock must not make this one look hung. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    int error = pthread_mutex_timedlock(&budget->lock, &deadline);
    if (error == EOWNERDEAD) {
        pthread_mutex_consistent(&budget->lock);
        recount_watches();
    } else if (error) {
        return FAIL(failure, JM_ERROR_SYSTEM, "another device's worker does not let go of the memory budget");
    }
    jm_status status = take(uid, memory, memfd, claim, failure);
    pthread_mutex_unlock(&budget->lock);
    return status;
}

void claim_release(struct claim *claim) {
    if (claim && --uses[claim - budget->claims] == 0)
        claim_let_go(claim, holder);
}
