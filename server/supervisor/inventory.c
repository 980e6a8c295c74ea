#include "server/supervisor/inventory.h"

#include <stdlib.h>
#include <string.h>

#include "server/log.h"
#include "server/supervisor/cache.h"
#include "server/supervisor/options.h"

static struct device devices[MAX_DEVICES];
static bool probed[MAX_DEVICES]; /* in the latest scan */
static bool was_cached, scan_is_open, stopping;
static uint64_t scans, edition = 1;

static bool is_word(const char *text, size_t length, const char *word) {
    return word && strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static bool answers_to(const struct device *device, const char *text, size_t length) {
    return is_word(text, length, device->name) ||
           (device_description(device) && is_word(text, length, device_description(device)->uuid));
}

/* An item of --devices. */
struct item {
    const char *text;
    size_t length;
};

static bool next_item(struct item *item) {
    if (item->text ? !item->text[item->length] : !options.devices)
        return false;
    item->text = item->text ? item->text + item->length + 1 : options.devices;
    item->length = strcspn(item->text, ",");
    return true;
}

static bool item_takes(struct item item, const struct device *device) {
    return is_word(item.text, item.length, device->kind->name) || answers_to(device, item.text, item.length);
}

static bool is_chosen(const struct device *device) {
    for (struct item item = {0}; next_item(&item);)
        if (item_takes(item, device))
            return true;
    return !options.devices;
}

/* Which device has a UUID is learnt only by asking each. */
static bool uuids_are_chosen(void) {
    for (struct item item = {0}; next_item(&item);)
        if (memchr(item.text, '-', item.length))
            return true;
    return false;
}

static bool is_served(const struct device *device) {
    return device_description(device) && is_chosen(device);
}

size_t inventory_list(struct device *listed[MAX_DEVICES]) {
    size_t count = 0;
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (is_served(device))
            listed[count++] = device;
    return count;
}

static bool kind_is_described(const struct kind *kind) {
    for (const struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->kind == kind && device->report)
            return true;
    return false;
}

static bool has_error(const struct device *device) {
    return device->report && device->report->ready->error;
}

/* On demand, the cache is trusted until a queue is opened, unless it has only a failure to tell. */
static bool stays_closed(const struct device *device) {
    return options.on_demand && was_cached && scans == 1 && device->kind->is_gpu && !has_error(device) &&
           (device->report || (uuids_are_chosen() && kind_is_described(device->kind)));
}

static void probe(struct device *device) {
    if (probed[device - devices] || !(is_chosen(device) || uuids_are_chosen()))
        return;
    probed[device - devices] = true;
    if (stays_closed(device))
        device_stop(device, device->report ? DEVICE_RELEASED : DEVICE_ABSENT);
    else if (kind_is_installed(device->kind))
        device_probe(device, scans > 1);
    else if (!device->kind->is_gpu)
        log_line(LOG_WARNING, "cannot open %s: %m", device->kind->path);
}

static bool is_named(const struct device *device) {
    for (struct item item = {0}; next_item(&item);)
        if (is_word(item.text, item.length, device->name))
            return true;
    return false;
}

void inventory_scan(void) {
    if (stopping)
        return;
    memset(probed, 0, sizeof probed);
    scan_is_open = true;
    scans++;
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++) {
        /* A worker in use cannot count its kind afresh, so the device after it is tried as well. */
        bool follows_busy = device->index > 0 && device->kind->is_gpu && device[-1].state == DEVICE_RUNNING;
        if (device->index == 0 || device->state != DEVICE_ABSENT || device->report || is_named(device) ||
            follows_busy)
            probe(device);
    }
}

bool inventory_is_scanning(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->probing || (device->has_news && scan_is_open && !stopping))
            return true;
    return false;
}

bool inventory_is_unknown(void) {
    return !was_cached && scans == 1 && inventory_is_scanning();
}

bool inventory_is_incomplete(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->probing && has_error(device))
            return true;
    return inventory_is_unknown();
}

bool inventory_locks_others_out(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device_locks_others_out(device) || (device->worker && device->state == DEVICE_ABSENT))
            return true;
    return false;
}

void inventory_warn_of_slow_starts(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->probing)
            log_line(LOG_WARNING, "%s is still starting; `auto` and the list of all devices wait for it",
                     device->name);
}

/* Takes the entry's report. */
static bool restore(Cache__Entry *entry) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++) {
        if (strcmp(device->name, entry->device) == 0 && !device->report) {
            device->report = entry->report;
            entry->report = NULL;
            return true;
        }
    }
    return false;
}

void inventory_setup(void) {
    for (int i = 0; i < MAX_DEVICES; i++)
        device_init(&devices[i], &kinds[i / KIND_DEVICES], i % KIND_DEVICES);
    Cache__File *file = cache_load();
    was_cached = file && file->n_entries;
    for (size_t i = 0; was_cached && i < file->n_entries; i++)
        was_cached = restore(file->entries[i]);
    message_free(file);
    inventory_scan();
}

static void save(struct device *const *listed, size_t count) {
    Cache__Entry entries[MAX_DEVICES], *pointers[MAX_DEVICES];
    Cache__File file = CACHE__FILE__INIT;
    file.entries = pointers;
    file.n_entries = count;
    for (size_t i = 0; i < count; i++) {
        cache__entry__init(pointers[i] = &entries[i]);
        entries[i].device = listed[i]->name;
        entries[i].report = listed[i]->report;
    }
    cache_save(&file);
}

static void warn_of_unmet_choices(struct device *const *listed, size_t count) {
    for (struct item item = {0}; next_item(&item);) {
        size_t i = 0;
        while (i < count && !item_takes(item, listed[i]))
            i++;
        if (i == count)
            log_line(LOG_WARNING, "--devices asks for '%.*s', and no such device was found", (int)item.length,
                     item.text);
    }
}

static void tell_workers(struct device *const *listed, size_t count) {
    Jm__Device *descriptions[MAX_DEVICES];
    Jm__Inventory inventory = JM__INVENTORY__INIT;
    inventory.devices = descriptions;
    for (size_t i = 0; i < count; i++)
        if (device_works(listed[i]))
            descriptions[inventory.n_devices++] = device_description(listed[i]);
    Control__Command command = COMMAND(INVENTORY, inventory, &inventory);
    struct failure ignored;
    for (size_t i = 0; i < count; i++)
        if (listed[i]->state == DEVICE_RUNNING && listed[i]->inventory_sent != edition &&
            worker_send(listed[i]->worker, &command, -1, &ignored) == JM_OK)
            listed[i]->inventory_sent = edition;
}

/* Acts on what each worker has said since the last look. */
static void follow_reports(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++) {
        if (!device->has_news)
            continue;
        device->has_news = false;
        edition++;
        for (uint32_t index = 0; index < device->kind_count && index < KIND_DEVICES; index++)
            probe(device - device->index + index);
        if (device->state == DEVICE_RUNNING && !is_chosen(device))
            device_stop(device, DEVICE_ABSENT);
    }
}

void inventory_update(void) {
    if (stopping)
        return;
    follow_reports();
    struct device *listed[MAX_DEVICES];
    size_t count = inventory_list(listed);
    tell_workers(listed, count);
    if (scan_is_open && !inventory_is_scanning()) {
        scan_is_open = false;
        warn_of_unmet_choices(listed, count);
        save(listed, count);
    }
}

jm_status inventory_find(const char *name_or_uuid, struct device **found, struct failure *failure) {
    const char *cause = "";
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++) {
        if (!answers_to(device, name_or_uuid, strlen(name_or_uuid)) || !is_chosen(device))
            continue;
        *found = device;
        if (is_served(device))
            return device->probing && has_error(device) ? JM_PENDING : JM_OK;
        cause = device->problem;
    }
    if (inventory_is_scanning())
        return JM_PENDING;
    failure_set(failure, JM_ERROR_NOT_FOUND, "there is no device '%.64s'%s%.200s; this daemon has auto",
                name_or_uuid, *cause ? ": " : "", cause);
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (is_served(device))
            failure_set(failure, JM_ERROR_NOT_FOUND, "%s, %s", failure->text, device->name);
    return JM_ERROR_NOT_FOUND;
}

/* In f32, which every device has. */
static double speed(const struct device *device) {
    const Jm__Device *description = device_description(device);
    for (size_t i = 0; i < description->n_rates; i++)
        if (description->rates[i]->type == JM__TYPE__F32 && !description->rates[i]->precision)
            return description->rates[i]->flops;
    return 0;
}

static bool same_text(const char *x, const char *y) {
    return strcmp(x ? x : "", y ? y : "") == 0;
}

/* Then a job runs on either, with the same bits. One name may cover cards with different memory, but
 * ECC, which takes a sixteenth, makes no other card. */
static bool are_alike(const struct device *one, const struct device *other) {
    const Jm__Device *x = device_description(one), *y = device_description(other);
    uint64_t gap = x->memory > y->memory ? x->memory - y->memory : y->memory - x->memory;
    return one->kind == other->kind && same_text(x->model, y->model) && same_text(x->arch, y->arch) &&
           gap <= x->memory / 8;
}

static uint64_t load(const struct device *device) {
    return device->seat_count + device_tally(device).counts[COUNT_IN_FLIGHT];
}

/* The least busy of the fastest device and its like, or the first of equals. NULL if `count` is 0. */
static struct device *choose_among(struct device *const *working, size_t count) {
    size_t fastest = 0;
    for (size_t i = 1; i < count; i++)
        if (speed(working[i]) > speed(working[fastest]))
            fastest = i;
    struct device *chosen = NULL;
    for (size_t i = 0; i < count; i++)
        if (are_alike(working[fastest], working[i]) && (!chosen || load(working[i]) < load(chosen)))
            chosen = working[i];
    return chosen;
}

jm_status inventory_choose(struct device **chosen, struct failure *failure) {
    struct device *working[MAX_DEVICES];
    size_t count = 0;
    if (inventory_is_incomplete())
        return JM_PENDING;
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (is_served(device) && device_works(device) && !has_error(device))
            working[count++] = device;
    if ((*chosen = choose_among(working, count)))
        return JM_OK;
    if (stopping)
        return FAIL(failure, JM_ERROR_NO_DAEMON, "the daemon is stopping");
    if (inventory_is_scanning())
        return JM_PENDING;
    return FAIL(failure, JM_ERROR_DEVICE_LOST,
                "no device is working; see `jmctl status` and the daemon's log");
}

void inventory_stop(void) {
    stopping = true;
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        device_stop(device, DEVICE_STOPPED);
}

void inventory_kill_workers(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->worker)
            worker_kill(device->worker, "the daemon could wait no longer");
}

bool inventory_has_workers(void) {
    for (struct device *device = devices; device < devices + MAX_DEVICES; device++)
        if (device->worker)
            return true;
    return false;
}
