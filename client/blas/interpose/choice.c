#include "client/blas/interpose/choice.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/blas/interpose/own.h"
#include "client/blas/runtime/copy_threads.h"
#include "client/blas/runtime/link.h"
#include "client/blas/runtime/settings.h"
#include "proto/clock.h"

enum {
    SIZE_CLASSES = 64,  /* by powers of two of the flops */
    SHAPE_CLASSES = 16, /* by powers of two of the flops per byte */
    /* A time is trusted for this multiple of itself, so trying the slower place again costs about 1%. */
    TRUST_MULTIPLE = 200,
    PROBE_SIZE = 48, /* optimised BLAS run this on one thread */
};

static const double margin = 0.8;                 /* the daemon must promise this share of the time */
static const double seconds_before_asking = 0.02; /* of products, before connecting is worth its cost */
static const double call_seconds = 50e-6;
static const double copy_rate_per_thread = 4e9, best_copy_rate = 30e9, first_touch_rate = 1e9; /* bytes/s */

static const double cpu_setup_seconds = 0.005, gpu_setup_seconds = 0.1;

/* What the daemon has measured of its device. */
struct speed {
    bool answers;
    double flops[TYPE_END]; /* a second; 0 for a type that it has no kernel for */
    double link_rate;
    int threads; /* a CPU's */
};

/* The best recent time of one class of calls in one place. */
struct record {
    double seconds_per_flop;
    uint64_t expiry;
    int samples;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct knowledge {
    double own_rate[FAMILY_COUNT][TYPE_END];
    struct speed device; /* zero until the daemon has been asked */
    uint64_t asked_at;
    double seconds_unasked, seconds_forgone, bytes_set_up;
} known;

/* By precision, realness, size and shape. */
static struct record records[2][2][SIZE_CLASSES][SHAPE_CLASSES][PLACE_COUNT];

/* Estimates */

static double product_bytes(const struct product *product) {
    double m = (double)product->c.rows, n = (double)product->c.columns, k = (double)product->a.columns;
    return (m * k + k * n + m * n) * type_size(product->c.type) / (product->part == PART_ALL ? 1 : 2);
}

static struct speed speed_of(const jm_device_info *device) {
    struct speed speed = {true, .link_rate = device->link_rate > 0 ? device->link_rate : INFINITY,
                          .threads = (int)device->threads};
    /* A kernel that has no rate is tried, and then judged by its times. */
    for (const jm_kernel_info *kernel = device->kernels; kernel < device->kernels + device->kernel_count;
         kernel++)
        if ((unsigned)kernel->a < TYPE_END && kernel->precision == JM_PRECISION_FULL && !kernel->withdrawn)
            speed.flops[kernel->a] = INFINITY;
    for (const jm_rate *rate = device->rates; rate < device->rates + device->rate_count; rate++)
        if ((unsigned)rate->type < TYPE_END && rate->precision == JM_PRECISION_FULL)
            speed.flops[rate->type] = rate->flops;
    return speed;
}

/* One core's rate on a tiny product, which takes microseconds, times the cores. It errs on the high side. */
static double probe_own_rate(struct origin origin, jm_type type) {
    size_t bytes = (size_t)PROBE_SIZE * PROBE_SIZE * (size_t)type_size(type);
    char *memory = malloc(2 * bytes);
    if (!memory)
        return INFINITY;
    memset(memory, 0x3f, 2 * bytes); /* an ordinary number in every type */
    struct matrix square = {memory, type, false, false, PROBE_SIZE, PROBE_SIZE, PROBE_SIZE};
    struct product probe = {.a = square, .b = square, .c = square, .alpha = 1};
    probe.c.data += bytes;
    double best = INFINITY;
    for (int i = 0; i < 4; i++) {
        uint64_t started = now_ns();
        own_product(origin, &probe);
        best = fmin(best, (double)(now_ns() - started) / SECOND);
    }
    free(memory);
    return product_flops(&probe) / best * settings.cores;
}

/* Records */

static struct record *record_of(const struct product *product, enum place place) {
    double flops = fmax(1, product_flops(product));
    int size = MIN(ilogb(flops), SIZE_CLASSES - 1);
    int shape = MIN(ilogb(fmax(1, flops / fmax(1, product_bytes(product)))), SHAPE_CLASSES - 1);
    jm_type type = product->c.type;
    struct record *record = &records[type_part(type) == JM_F32][type_is_complex(type)][size][shape][place];
    if (now_ns() > record->expiry)
        record->samples = 0;
    return record;
}

void choice_learn(const struct product *product, enum place place, uint64_t started) {
    uint64_t now = now_ns();
    double seconds = (double)(now - started) / SECOND, per_flop = seconds / fmax(1, product_flops(product));
    pthread_mutex_lock(&lock);
    struct record *record = record_of(product, place);
    if (!record->samples++ || per_flop < record->seconds_per_flop) {
        record->seconds_per_flop = per_flop;
        record->expiry = now + TRUST_MULTIPLE * (now - started);
    }
    known.seconds_unasked += seconds;
    pthread_mutex_unlock(&lock);
}

static double expected_seconds(const struct product *product, enum place place, double estimate) {
    const struct record *record = record_of(product, place);
    /* One slow call on the daemon may have been a hiccup. */
    int samples_needed = place == ON_DAEMON ? 2 : 1;
    return record->samples >= samples_needed ? record->seconds_per_flop * product_flops(product) : estimate;
}

/* Choosing */

/* The lock is let go meanwhile, because another thread's call may hold the link for long. */
static void ask_daemon(void) {
    pthread_mutex_unlock(&lock);
    struct speed device = {0};
    if (link_acquire()) {
        device = speed_of(link_device());
        link_release();
    }
    pthread_mutex_lock(&lock);
    known.device = device;
    known.asked_at = now_ns();
}

/* New staging has to be touched and pinned. That is paid for once the gains passed up would have covered it.
 */
static bool repays_setting_up(const struct product *product, double gain) {
    double bytes = fmin(product_bytes(product), (double)settings.staging_bytes);
    double cost =
        fmax(0, bytes - known.bytes_set_up) / first_touch_rate + (known.bytes_set_up > 0 ? 0
                                                                  : known.device.threads ? cpu_setup_seconds
                                                                                         : gpu_setup_seconds);
    known.seconds_forgone += gain;
    if (known.seconds_forgone < cost)
        return false;
    known.seconds_forgone = 0;
    known.bytes_set_up = fmax(known.bytes_set_up, bytes);
    return true;
}

static enum route choose_locked(const struct product *product, double own_rate) {
    double flops = product_flops(product),
           copy_rate = fmin(best_copy_rate, copy_rate_per_thread * copy_threads_size());
    double here = expected_seconds(product, IN_PROCESS, flops / own_rate);
    double bytes = product_bytes(product);
    if (call_seconds + bytes / copy_rate >= margin * here)
        return KEPT_FASTER;
    if (known.seconds_unasked + here < seconds_before_asking)
        return KEPT_NOT_WORTH_STARTING;
    if (!known.asked_at || now_ns() - known.asked_at > SECOND)
        ask_daemon();
    double rate = known.device.flops[product->c.type];
    if (rate == 0)
        return known.device.answers ? KEPT_NO_KERNEL : KEPT_NO_DAEMON;
    /* A daemon on the CPU brings no cores of its own: other ranks may be using those beyond this process's.
     */
    if (known.device.threads) {
        double core_rate = rate / known.device.threads;
        if (own_rate / settings.cores >= margin * core_rate)
            return KEPT_FASTER;
        rate = fmin(rate, core_rate * settings.cores);
    }
    double estimate = call_seconds + bytes / fmin(copy_rate, known.device.link_rate) + flops / rate;
    double there = expected_seconds(product, ON_DAEMON, estimate);
    if (there >= margin * here)
        return KEPT_FASTER;
    return repays_setting_up(product, here - there) ? SENT_FASTER : KEPT_NOT_WORTH_STARTING;
}

enum route choose(struct origin origin, const struct product *product) {
    pthread_mutex_lock(&lock);
    double *own_rate = &known.own_rate[origin.family][product->c.type];
    if (*own_rate == 0)
        *own_rate = probe_own_rate(origin, product->c.type);
    enum route route = choose_locked(product, *own_rate);
    pthread_mutex_unlock(&lock);
    return route;
}

void choice_forget(void) {
    pthread_mutex_init(&lock, NULL);
    known = (struct knowledge){0};
}
