/* Where libjmblas sends calls, with made-up devices, a made-up BLAS and a clock that only they advance. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "client/blas/interpose/choice.h"
#include "client/blas/interpose/own.h"
#include "client/blas/runtime/copy_threads.h"
#include "client/blas/runtime/link.h"
#include "client/blas/runtime/settings.h"
#include "proto/clock.h"

struct machine {
    int cores;
    double core_rate, own_rate; /* of the program's BLAS: on one core, and on a large product */
    double f32, f64, link_rate; /* as the daemon lists them; a rate of 0 means no kernel */
    uint32_t threads;
    double slowdown; /* of the device against those rates */
};

static const struct machine rtx_4090 = {16, 150e9, 1.5e12, 45e12, 1.2e12, 24e9, 0, 1};

static struct machine machine;
static jm_device_info device;
static uint64_t clock_ns = SECOND;
struct settings settings = {.staging_bytes = 512 << 20};

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);  /* NOLINT: the linker's name */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) { /* NOLINT */
    (void)clock;
    *time = timespec_of(clock_ns);
    return 0;
}

static void work(const struct product *product, double rate) {
    clock_ns += (uint64_t)(product_flops(product) / rate * SECOND);
}

void own_product(struct origin origin, const struct product *product) {
    (void)origin;
    work(product, machine.core_rate);
}

int copy_threads_size(void) {
    return machine.cores;
}

bool link_acquire(void) {
    return true;
}

bool link_release(void) {
    return true;
}

const jm_device_info *link_device(void) {
    return &device;
}

static void boot(struct machine chosen) {
    static jm_rate rates[3];
    static const jm_kernel_info kernels[] = {{.a = JM_F32}, {.a = JM_F64}};
    machine = chosen;
    rates[0] = (jm_rate){JM_F32, JM_PRECISION_FULL, machine.f32};
    rates[1] = (jm_rate){JM_F32, JM_PRECISION_TF32, 1e15};
    rates[2] = (jm_rate){JM_F64, JM_PRECISION_FULL, machine.f64};
    device = (jm_device_info){.kernels = kernels,
                              .kernel_count = machine.f64 > 0 ? 2 : 1,
                              .rates = rates,
                              .rate_count = machine.f64 > 0 ? 3 : 2,
                              .link_rate = machine.link_rate,
                              .threads = machine.threads};
    settings.cores = machine.cores;
    clock_ns += 1000000 * SECOND; /* what earlier machines taught has expired */
    choice_forget();
}

/* The route of the last of some like calls. */
static enum route route_after(int calls, jm_type type) {
    struct matrix square = {NULL, type, false, false, 8192, 8192, 8192};
    struct product product = {.a = square, .b = square, .c = square, .alpha = 1};
    enum route route = ROUTE_COUNT;
    for (int i = 0; i < calls; i++) {
        route = choose((struct origin){0}, &product);
        uint64_t started = clock_ns;
        bool sent = route == SENT_FASTER;
        work(&product,
             sent ? (type == JM_F32 ? machine.f32 : machine.f64) / machine.slowdown : machine.own_rate);
        choice_learn(&product, sent ? ON_DAEMON : IN_PROCESS, started);
    }
    return route;
}

static void each_type_goes_by_its_own_rate(void **state) {
    (void)state;
    boot(rtx_4090);
    assert_int_equal(route_after(2, JM_F32), SENT_FASTER);
    assert_int_equal(route_after(9, JM_F64), KEPT_FASTER);
}

static void a_slow_link_keeps_the_call(void **state) {
    (void)state;
    struct machine external = rtx_4090;
    external.link_rate = 1e9;
    boot(external);
    assert_int_equal(route_after(2, JM_F32), KEPT_FASTER);
}

static void a_blas_that_is_slower_than_its_probe_gives_way(void **state) {
    (void)state;
    struct machine one_thread = rtx_4090;
    one_thread.own_rate = one_thread.core_rate;
    boot(one_thread);
    assert_int_equal(route_after(1, JM_F64), KEPT_FASTER);
    assert_int_equal(route_after(1, JM_F64), SENT_FASTER);
}

static void a_device_that_is_slower_than_its_rate_is_left(void **state) {
    (void)state;
    struct machine busy = rtx_4090;
    busy.slowdown = 100;
    boot(busy);
    assert_int_equal(route_after(2, JM_F32), SENT_FASTER);
    assert_int_equal(route_after(3, JM_F32), KEPT_FASTER);
}

static void a_missing_kernel_keeps_the_call_but_a_missing_rate_does_not(void **state) {
    (void)state;
    struct machine integrated = rtx_4090;
    integrated.f64 = 0;
    boot(integrated);
    device.rate_count = 0;
    assert_int_equal(route_after(2, JM_F64), KEPT_NO_KERNEL);
    assert_int_equal(route_after(2, JM_F32), SENT_FASTER);
}

static void the_cpu_must_be_faster_core_for_core(void **state) {
    (void)state;
    struct machine rank = {1, 50e9, 50e9, 6.4e12, 3.2e12, 0, 64, 1};
    boot(rank);
    assert_int_equal(route_after(3, JM_F64), KEPT_FASTER);
    rank.core_rate = rank.own_rate = 4e9;
    boot(rank);
    assert_int_equal(route_after(1, JM_F64), SENT_FASTER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_goes_by_its_own_rate),
        cmocka_unit_test(a_slow_link_keeps_the_call),
        cmocka_unit_test(a_blas_that_is_slower_than_its_probe_gives_way),
        cmocka_unit_test(a_device_that_is_slower_than_its_rate_is_left),
        cmocka_unit_test(a_missing_kernel_keeps_the_call_but_a_missing_rate_does_not),
        cmocka_unit_test(the_cpu_must_be_faster_core_for_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
