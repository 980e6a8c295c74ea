#include "server/backends/cpu/packings.h"

#include <pthread.h>

#include "server/backends/cpu/host.h"

enum { ENTRIES = 512, SMALLEST_BYTES = 64 * KIB };

/* Only a packing that has gone unused this long makes way: a cycle larger than the budget must not churn. */
#define STALE_NS (5 * SECOND)

struct entry {
    struct kept_packing packing; /* empty until the operand is seen again */
    size_t bytes;
    const struct nest *nest; /* NULL: free, once it has no borrowers */
    const struct memory *memory;
    const char *data;
    uint64_t version, last_use;
    int borrowers;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[ENTRIES];
static atomic_int entry_count; /* none past these is in use */
static uint64_t room;

void packings_open(uint64_t budget_bytes) {
    room = budget_bytes;
}

static void drop(struct entry *entry) {
    entry->nest = NULL;
    if (entry->borrowers)
        return;
    pages_unmap(entry->packing.chunks, entry->bytes);
    room += entry->bytes;
    *entry = (struct entry){0};
    while (entry_count > 0 && !entries[entry_count - 1].memory)
        entry_count--;
}

static bool is_stale(const struct entry *entry, uint64_t now) {
    return entry->nest && !entry->borrowers && now - entry->last_use > STALE_NS;
}

static void remember(const struct entry *key) {
    struct entry *entry = entries;
    while (entry < entries + ENTRIES && entry->memory && !is_stale(entry, key->last_use))
        entry++;
    if (entry == entries + ENTRIES)
        return;
    drop(entry);
    *entry = *key;
    entry_count = (int)MAX(entry_count, entry - entries + 1);
}

static void provide_storage(struct entry *entry, const struct schedule *schedule) {
    size_t packed_bytes = (size_t)(schedule->kept_chunks * schedule->kept_chunk_bytes);
    size_t bytes = packed_bytes + schedule->kept_chunks;
    for (int i = 0; i < entry_count && room < bytes; i++) {
        if (is_stale(&entries[i], entry->last_use))
            drop(&entries[i]);
    }
    char *pages = bytes <= room ? pages_map(bytes, true) : NULL;
    if (!pages)
        return;
    room -= bytes;
    entry->bytes = bytes;
    entry->packing = (struct kept_packing){pages, (atomic_uchar *)(pages + packed_bytes)};
}

static struct entry *find(const struct entry *key) {
    for (struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if (entry->nest == key->nest && entry->data == key->data && entry->version == key->version)
            return entry;
    }
    return NULL;
}

const struct kept_packing *packings_borrow(const struct task *task, const struct nest *nest) {
    const struct schedule *schedule = nest_schedule(nest);
    const struct memory *memory = task->memory[schedule->kept_slot];
    if (schedule->kept_chunks * schedule->kept_chunk_bytes < SMALLEST_BYTES || !memory->on_device)
        return NULL;
    struct entry key = {.nest = nest,
                        .memory = memory,
                        .data = task->arguments.data[schedule->kept_slot],
                        .version = memory->version,
                        .last_use = now_ns()};
    pthread_mutex_lock(&lock);
    struct entry *entry = find(&key);
    if (entry) {
        entry->last_use = key.last_use;
        if (!entry->bytes)
            provide_storage(entry, schedule);
        entry = entry->bytes ? entry : NULL;
    } else {
        remember(&key);
    }
    if (entry)
        entry->borrowers++;
    pthread_mutex_unlock(&lock);
    return entry ? &entry->packing : NULL;
}

void packings_return(const struct kept_packing *packing) {
    if (!packing)
        return;
    struct entry *entry = (struct entry *)packing;
    pthread_mutex_lock(&lock);
    if (--entry->borrowers == 0 && !entry->nest)
        drop(entry);
    pthread_mutex_unlock(&lock);
}

void packings_drop(const struct memory *memory, const struct nest *nest) {
    if (entry_count == 0)
        return;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < entry_count; i++) {
        if (entries[i].nest && (entries[i].memory == memory || entries[i].nest == nest))
            drop(&entries[i]);
    }
    pthread_mutex_unlock(&lock);
}
