#include "server/supervisor/choice.h"

#include <string.h>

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
    return device->seat_count + device_tally(device).jobs_in_flight;
}

struct device *choose_among(struct device *const *working, size_t count) {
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
