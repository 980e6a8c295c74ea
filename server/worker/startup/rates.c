/* Each rate comes from a job that doubles until it lasts long enough to time, so measuring is as brief on a
 * slow device as on a fast one. The operands are zeros, which need no filling in and draw the least power. */
#include "server/worker/startup/rates.h"

#include <math.h>
#include <string.h>

#include "proto/arithmetic.h"
#include "server/log.h"
#include "server/worker/startup/own_queue.h"

enum { TRIES = 3 };
enum { FIRST_SIDE = 16, LONGEST_SIDE = 4096, FIRST_COPY_BYTES = 4096 };
enum { HOST_BYTES = 64 << 20, FIRST_DEVICE_BYTES = 1 << 20, MOST_DEVICE_BYTES = 256 << 20 };

struct meter {
    struct own_queue queue;
    uint64_t enough_ns; /* of one run */
};

/* The shortest of a few runs, as the first meets cold memory and any may be interrupted. One that takes
 * less than `settling_ns` is the last. 0 if the job fails. */
static uint64_t time_step(struct meter *meter, const struct own_step *step, uint64_t device_bytes,
                          uint64_t settling_ns) {
    uint64_t shortest = UINT64_MAX, reserved = FIRST_DEVICE_BYTES;
    while (reserved < device_bytes) /* so that it is seldom replaced */
        reserved *= 4;
    struct plan *plan = NULL;
    struct failure failure;
    jm_status status = own_queue_reserve(&meter->queue, reserved, &failure);
    status = status ? status : own_queue_plan(&meter->queue, step, &plan, &failure);
    for (int i = 0; !status && i < TRIES && shortest >= settling_ns; i++) {
        uint64_t began = now_ns();
        status = own_queue_run(&meter->queue, step, plan, &failure);
        uint64_t ns = now_ns() - began;
        shortest = MIN(shortest, ns);
    }
    plan_release(plan);
    if (status)
        log_line(LOG_INFO, "a job for measuring failed: %s", failure.text);
    return status ? 0 : shortest;
}

static double time_copies(struct meter *meter) {
    double best = 0;
    for (uint64_t bytes = FIRST_COPY_BYTES; bytes <= HOST_BYTES; bytes *= 4) {
        struct own_step step;
        own_step_copy(&step, OWN_DEVICE, OWN_HOST, bytes);
        bool is_first = bytes == FIRST_COPY_BYTES;
        uint64_t long_ns = 3 * meter->enough_ns; /* a copy takes longer to get going than a product */
        uint64_t ns = time_step(meter, &step, bytes, is_first || bytes == HOST_BYTES ? 0 : long_ns);
        if (!ns)
            break;
        best = fmax(best, (double)bytes * SECOND / (double)ns);
        /* Every job waits this long, which is milliseconds on a GPU that is shared with another process. */
        if (is_first && 4 * ns > meter->enough_ns)
            meter->enough_ns = MIN(4 * ns, 5 * MILLISECOND);
        if (!is_first && ns >= long_ns)
            break;
    }
    return best;
}

struct shape {
    int64_t m, n, k;
};

/* Once the output is large enough to fill any device, only the sums get longer, which takes less memory. */
static struct shape doubled(struct shape shape) {
    if (shape.k <= shape.n || shape.n == LONGEST_SIDE)
        return (struct shape){shape.m, shape.n, 2 * shape.k};
    return shape.m == shape.n ? (struct shape){2 * shape.m, shape.n, shape.k}
                              : (struct shape){shape.m, 2 * shape.n, shape.k};
}

/* b is the transpose of a's first rows, and d follows them. */
static uint64_t product_bytes(jm_type type, struct shape shape) {
    return shape.m * (shape.k * type_size(type) + shape.n * type_size(type_of_sum(type, type)));
}

static double time_products(struct meter *meter, jm_type type, jm_precision precision) {
    double best = 0;
    struct shape shape = {FIRST_SIDE, FIRST_SIDE, FIRST_SIDE};
    for (int setbacks = 0; product_bytes(type, shape) <= MOST_DEVICE_BYTES;) {
        struct own_step step = {.job = JM__JOB__INIT};
        step.job.precision = (Jm__Precision)precision;
        own_step_add(&step, "a", OWN_DEVICE, 0, type, shape.m, shape.k, false);
        own_step_add(&step, "b", OWN_DEVICE, 0, type, shape.k, shape.n, true);
        own_step_add(&step, "d", OWN_DEVICE, shape.m * shape.k * type_size(type), type_of_sum(type, type),
                     shape.m, shape.n, false);
        bool is_largest = product_bytes(type, doubled(shape)) > MOST_DEVICE_BYTES;
        uint64_t ns = time_step(meter, &step, product_bytes(type, shape), is_largest ? 0 : meter->enough_ns);
        if (!ns)
            break;
        double operations = (type_is_complex(type) ? 8 : 2) * (double)(shape.m * shape.n * shape.k);
        double rate = operations * SECOND / (double)ns;
        best = fmax(best, rate);
        /* A larger job is never much less efficient, so if it seems so, every run was interrupted. */
        if (ns < meter->enough_ns)
            shape = doubled(shape);
        else if (rate > best / 2 || setbacks++ == TRIES)
            break;
    }
    return best;
}

static bool has_kernel(const Jm__Device *described, jm_type type, jm_precision precision) {
    for (size_t i = 0; i < described->n_kernels; i++) {
        const Jm__Kernel *kernel = described->kernels[i];
        if (kernel->has_a && (jm_type)kernel->a == type && (jm_type)kernel->b == type &&
            (jm_precision)kernel->precision == precision && !kernel->withdrawn)
            return true;
    }
    return false;
}

static void tell_back_end(const struct rates *rates) {
    if (backend.learn)
        backend.learn(rates);
}

static void measure_type(struct meter *meter, const Jm__Device *described, jm_type type,
                         struct rates *rates) {
    for (jm_precision precision = 0; (int)precision < PRECISION_END; precision++)
        if (has_kernel(described, type, precision))
            rates->flops[type][precision] = time_products(meter, type, precision);
    tell_back_end(rates);
}

static void measure(const struct planner *planner, const Jm__Device *described, struct rates *rates) {
    const struct device_facts *facts = planner->table->device;
    uint64_t began = now_ns();
    struct meter meter = {.enough_ns =
                              (400 + 25 * facts->threads) * MICROSECOND}; /* each thread has to be woken */
    struct failure ignored;
    if (!facts->works_in_place && own_queue_open(&meter.queue, planner, HOST_BYTES, &ignored) == JM_OK) {
        rates->link = time_copies(&meter);
        own_queue_close(&meter.queue);
        tell_back_end(rates);
    }
    if (own_queue_open(&meter.queue, planner, 0, &ignored))
        return;
    measure_type(&meter, described, JM_F64, rates);
    measure_type(&meter, described, JM_BF16, rates);
    for (jm_type type = JM_F64; (int)type < TYPE_END; type++)
        if (type != JM_F64 && type != JM_BF16)
            measure_type(&meter, described, type, rates);
    own_queue_close(&meter.queue);
    log_line(LOG_INFO, "measured its rates in %.0f ms", (double)(now_ns() - began) / MILLISECOND);
}

static bool still_holds(const Control__Ready *earlier, const struct device_facts *facts) {
    return earlier && earlier->device && earlier->device->n_rates && earlier->device->uuid &&
           strcmp(earlier->device->uuid, facts->uuid) == 0 && earlier->threads == (uint32_t)facts->threads;
}

static void recall(const Jm__Device *earlier, struct rates *rates) {
    rates->link = earlier->link_rate;
    for (size_t i = 0; i < earlier->n_rates; i++) {
        const Jm__Rate *rate = earlier->rates[i];
        if ((unsigned)rate->type < TYPE_END && (unsigned)rate->precision < PRECISION_END)
            rates->flops[rate->type][rate->precision] = rate->flops;
    }
    tell_back_end(rates);
}

static void describe(const struct rates *rates, struct listed_rates *listed, Jm__Device *described) {
    described->rates = listed->pointers;
    for (int type = 0; type < TYPE_END; type++)
        for (int precision = 0; precision < PRECISION_END; precision++) {
            if (rates->flops[type][precision] == 0)
                continue;
            Jm__Rate *rate = listed->pointers[described->n_rates] = &listed->rates[described->n_rates];
            described->n_rates++;
            jm__rate__init(rate);
            SET_FIELD(*rate, type, (Jm__Type)type);
            SET_FIELD(*rate, precision, (Jm__Precision)precision);
            SET_FIELD(*rate, flops, rates->flops[type][precision]);
        }
    if (rates->link > 0)
        SET_FIELD(*described, link_rate, rates->link);
}

void rates_find(const struct planner *planner, const Control__Ready *earlier, struct listed_rates *listed,
                Jm__Device *described) {
    const struct device_facts *facts = planner->table->device;
    struct rates rates = {0};
    if (facts->threads)
        SET_FIELD(*described, threads, (uint32_t)facts->threads);
    if (still_holds(earlier, facts))
        recall(earlier->device, &rates);
    else
        measure(planner, described, &rates);
    describe(&rates, listed, described);
}
