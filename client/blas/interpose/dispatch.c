#include "client/blas/interpose/dispatch.h"

#include <errno.h>
#include <pthread.h>

#include "client/blas/interpose/choice.h"
#include "client/blas/interpose/own.h"
#include "client/blas/level3/offload.h"
#include "client/blas/runtime/copy_threads.h"
#include "client/blas/runtime/environment.h"
#include "client/blas/runtime/link.h"
#include "client/blas/runtime/settings.h"
#include "proto/clock.h"

/* A fork waits for nothing: the child drops whatever another thread was doing, and starts afresh. */
static void forget_parent(void) {
    choice_forget();
    copy_threads_reset();
    link_forget();
    tally_clear();
}

static void start(void) {
    int saved_errno = errno;
    settings_read();
    copy_threads_reset();
    pthread_atfork(NULL, NULL, forget_parent);
    errno = saved_errno;
}

static bool is_small(const struct call *call, int width) {
    return (double)read_integer(call->m, width) * (double)read_integer(call->n, width) *
               (double)read_integer(call->k, width) <
           settings.min_terms;
}

static enum route route_for(const struct call *call, unsigned environment, struct product *product) {
    int width = own_integer_width(call);
    if (!width)
        return KEPT_NO_MEMORY;
    if (!call_to_product(call, width, product)) {
        *product = (struct product){0};
        return KEPT_INVALID;
    }
    if (is_small(call, width))
        return KEPT_SMALL;
    if ((environment & _MM_ROUND_MASK) != _MM_ROUND_NEAREST)
        return KEPT_ROUNDING;
    return settings.forced ? SENT_FORCED : choose(call->origin, product);
}

static void fall_back(const void *origin, const struct product *part) {
    own_product(*(const struct origin *)origin, part);
}

/* Returns `wish` if the daemon did all the work. */
static enum route run_on_daemon(struct origin origin, const struct product *product, enum route wish,
                                unsigned *exceptions) {
    uint64_t started = now_ns();
    if (!link_acquire())
        return KEPT_NO_DAEMON;
    *exceptions = offload(product, (struct fallback){fall_back, &origin});
    bool failed = link_has_failed();
    if (link_release() && !failed)
        choice_learn(product, ON_DAEMON, started);
    return failed ? KEPT_AFTER_FAILURE : wish;
}

/* Only a call that stays runs in the program's floating-point environment. The rest runs in the default one,
 * so that estimates neither trap nor leave a flag. */
static __attribute__((noinline)) void dispatch_with_care(const struct call *call) {
    int saved_errno = errno, cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    unsigned environment = environment_swap(DEFAULT_ENVIRONMENT), exceptions = 0;
    struct product product = {0};
    enum route route = route_for(call, environment, &product);
    if (route <= SENT_FORCED)
        route = run_on_daemon(call->origin, &product, route, &exceptions);
    tally_call(call->routine, route, product_flops(&product));
    environment_swap(environment);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
    if (route <= KEPT_AFTER_FAILURE) {
        exceptions_raise(exceptions);
    } else if (route < KEPT_FASTER) {
        own_call(call);
    } else {
        uint64_t started = now_ns();
        own_call(call);
        environment = environment_swap(DEFAULT_ENVIRONMENT);
        choice_learn(&product, IN_PROCESS, started);
        environment_swap(environment);
    }
}

void dispatch(const struct call *call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    /* An unknown width is taken for 32 bits: at worst, a call with a size past 2^31 stays. */
    if ((is_small(call, family_widths[call->origin.family]) && !settings.log) || own_cblas_is_running())
        own_call(call);
    else
        dispatch_with_care(call);
}
