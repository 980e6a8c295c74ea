/* Each rate comes from a job that doubles until it lasts long enough to time, so measuring is as brief on a
 * slow device as on a fast one. The operands are zeros, which need no filling in and draw the least power. */
#include "server/worker/startup/rates.h"

#include <malloc.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/channel.h"
#include "server/log.h"
#include "server/worker/startup/own_job.h"

enum { PRECISION_END = JM_PRECISION_SPLIT + 1, TRIES = 3 };
enum { FIRST_SIDE = 16, LONGEST_SIDE = 4096, FIRST_COPY_BYTES = 4096 };
enum { HOST_BYTES = 64 << 20, FIRST_DEVICE_BYTES = 1 << 20, MOST_DEVICE_BYTES = 256 << 20 };

static struct rates rates;
static struct memory host_arena = {.size = HOST_BYTES, .identity = 1};
static struct memory device_arena = {.identity = 2, .on_device = true};
static uint64_t enough_ns; /* of one run */

static void free_device_arena(void) {
    if (device_arena.size)
        backend.release(&device_arena);
    device_arena = (struct memory){.identity = device_arena.identity, .on_device = true};
}

static bool grow_device_arena(uint64_t bytes) {
    if (bytes <= device_arena.size || bytes > MOST_DEVICE_BYTES)
        return bytes <= device_arena.size;
    free_device_arena();
    for (device_arena.size = FIRST_DEVICE_BYTES; device_arena.size < bytes;)
        device_arena.size *= 4;
    struct failure ignored;
    if (backend.acquire(&device_arena, &ignored))
        device_arena.size = 0;
    return device_arena.size;
}

/* The shortest of a few runs, as the first meets cold memory and any may be interrupted. One that takes
 * less than `settling_ns` is the last. 0 if the job fails. */
static uint64_t time_job(struct own_job *job, uint64_t settling_ns) {
    uint64_t shortest = UINT64_MAX;
    for (int i = 0; i < TRIES && shortest >= settling_ns; i++) {
        struct failure failure;
        if (own_job_run(job, NULL, &failure)) {
            log_line(LOG_INFO, "a job for measuring failed: %s", failure.text);
            return 0;
        }
        shortest = job->run_ns < shortest ? job->run_ns : shortest;
    }
    return shortest;
}

static double time_copies(void) {
    double best = 0;
    for (uint64_t bytes = FIRST_COPY_BYTES; bytes <= HOST_BYTES && grow_device_arena(bytes); bytes *= 4) {
        struct own_job job;
        own_job_copy(&job, &device_arena, &host_arena, bytes);
        bool is_first = bytes == FIRST_COPY_BYTES;
        uint64_t long_ns = 3 * enough_ns; /* a copy takes longer to get going than a product */
        uint64_t ns = time_job(&job, is_first || bytes == HOST_BYTES ? 0 : long_ns);
        if (!ns)
            break;
        best = fmax(best, (double)bytes * SECOND / (double)ns);
        /* Every job waits this long, which is milliseconds on a GPU that is shared with another process. */
        if (is_first && 4 * ns > enough_ns)
            enough_ns = 4 * ns < 5 * MILLISECOND ? 4 * ns : 5 * MILLISECOND;
        if (!is_first && ns >= long_ns)
            break;
    }
    return best;
}

static void measure_link(void) {
    host_arena.address = mmap(NULL, HOST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (host_arena.address == MAP_FAILED)
        return;
    struct failure ignored;
    if (backend.acquire(&host_arena, &ignored) == JM_OK) {
        rates.link = time_copies();
        backend.release(&host_arena);
    }
    munmap(host_arena.address, HOST_BYTES);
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

static double time_products(jm_type type, jm_precision precision) {
    double best = 0;
    struct shape shape = {FIRST_SIDE, FIRST_SIDE, FIRST_SIDE};
    for (int setbacks = 0; grow_device_arena(product_bytes(type, shape));) {
        struct own_job job = {.job = JM__JOB__INIT};
        job.job.precision = (Jm__Precision)precision;
        own_job_add(&job, "a", &device_arena, 0, type, shape.m, shape.k, false);
        own_job_add(&job, "b", &device_arena, 0, type, shape.k, shape.n, true);
        own_job_add(&job, "d", &device_arena, shape.m * shape.k * type_size(type), type_of_sum(type, type),
                    shape.m, shape.n, false);
        uint64_t ns = time_job(&job, product_bytes(type, doubled(shape)) > MOST_DEVICE_BYTES ? 0 : enough_ns);
        if (!ns)
            break;
        double operations = (type_is_complex(type) ? 8 : 2) * (double)(shape.m * shape.n * shape.k);
        double rate = operations * SECOND / (double)ns;
        best = fmax(best, rate);
        /* A larger job is never much less efficient, so if it seems so, every run was interrupted. */
        if (ns < enough_ns)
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

static void tell_back_end(void) {
    if (backend.learn)
        backend.learn(&rates);
}

static void measure_type(const Jm__Device *described, jm_type type) {
    for (jm_precision precision = 0; (int)precision < PRECISION_END; precision++)
        if (has_kernel(described, type, precision))
            rates.flops[type][precision] = time_products(type, precision);
    tell_back_end();
}

static void measure(const struct device_facts *facts, const Jm__Device *described) {
    uint64_t began = now_ns();
    enough_ns = (400 + 25 * facts->threads) * MICROSECOND; /* each thread has to be woken */
    if (!facts->works_in_place) {
        measure_link();
        tell_back_end();
    }
    measure_type(described, JM_F64);
    measure_type(described, JM_BF16);
    for (jm_type type = JM_F64; (int)type < TYPE_END; type++)
        if (type != JM_F64 && type != JM_BF16)
            measure_type(described, type);
    free_device_arena();
    malloc_trim(0);
    log_line(LOG_INFO, "measured its rates in %.0f ms", (double)(now_ns() - began) / MILLISECOND);
}

static bool still_holds(const Control__Ready *earlier, const struct device_facts *facts) {
    return earlier && earlier->device && earlier->device->n_rates && earlier->device->uuid &&
           strcmp(earlier->device->uuid, facts->uuid) == 0 && earlier->threads == (uint32_t)facts->threads;
}

static void recall(const Jm__Device *earlier) {
    rates.link = earlier->link_rate;
    for (size_t i = 0; i < earlier->n_rates; i++) {
        const Jm__Rate *rate = earlier->rates[i];
        if ((unsigned)rate->type < TYPE_END && (unsigned)rate->precision < PRECISION_END)
            rates.flops[rate->type][rate->precision] = rate->flops;
    }
    tell_back_end();
}

static void describe(Jm__Device *described) {
    static Jm__Rate listed[TYPE_END * PRECISION_END], *pointers[TYPE_END * PRECISION_END];
    described->rates = pointers;
    for (int type = 0; type < TYPE_END; type++)
        for (int precision = 0; precision < PRECISION_END; precision++) {
            if (rates.flops[type][precision] == 0)
                continue;
            Jm__Rate *rate = pointers[described->n_rates] = &listed[described->n_rates];
            described->n_rates++;
            jm__rate__init(rate);
            SET_FIELD(*rate, type, (Jm__Type)type);
            SET_FIELD(*rate, precision, (Jm__Precision)precision);
            SET_FIELD(*rate, flops, rates.flops[type][precision]);
        }
    if (rates.link > 0)
        SET_FIELD(*described, link_rate, rates.link);
}

void rates_find(const struct device_facts *facts, const Control__Ready *earlier, Jm__Device *described) {
    if (facts->threads)
        SET_FIELD(*described, threads, (uint32_t)facts->threads);
    if (still_holds(earlier, facts))
        recall(earlier->device);
    else
        measure(facts, described);
    describe(described);
}
