#include "server/worker/event_loop.h"

#include <immintrin.h>
#include <sys/timerfd.h>

#include "server/worker/ipc/ring_server.h"
#include "server/worker/schedule/run.h"

#define SPIN_NS (100 * MICROSECOND)

/* Looking at the sockets is a system call, which a job in a ring would have to wait for. */
#define SOCKET_INTERVAL_NS (15 * MICROSECOND)

enum { PATIENT_SLEEPS = 4, PROBE_EVERY = 16 };

uint64_t loop_time;
int loop_cores;

static uint64_t last_activity;
static unsigned fruitless_sleeps;
static atomic_bool is_asleep, is_woken;
static uv_async_t wake_handle;

/* libuv's timers count whole milliseconds, and a slice may be shorter. */
static int timer;
static uv_poll_t timer_handle;

void worker_wake(void) {
    atomic_store(&is_woken, true);
    if (atomic_load(&is_asleep))
        uv_async_send(&wake_handle);
}

void loop_note_activity(void) {
    last_activity = loop_time = now_ns();
}

static void on_timer(uv_poll_t *handle, int status, int events) {
    (void)handle, (void)status, (void)events;
    timerfd_settime(timer, 0, &(struct itimerspec){0}, NULL);
}

jm_status loop_open(struct failure *failure) {
    loop_cores = (int)uv_available_parallelism();
    timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (timer < 0 || !uv_default_loop() || uv_async_init(uv_default_loop(), &wake_handle, NULL) ||
        uv_poll_init(uv_default_loop(), &timer_handle, timer))
        return FAIL_ERRNO(failure, "starting the event loop");
    uv_poll_start(&timer_handle, UV_READABLE, on_timer);
    return JM_OK;
}

/* Spinning catches nothing when clients are slow, and only delays one that shares this core. So after a
 * few sleeps with no catch between them, the worker spins just now and then, to see if that has changed. */
static uint64_t spin_ns(void) {
    bool is_worth_it = fruitless_sleeps < PATIENT_SLEEPS || fruitless_sleeps % PROBE_EVERY == 0;
    return is_worth_it && loop_cores > 1 ? SPIN_NS : 0;
}

/* Returns whether it slept. */
static bool sleep_if_allowed(void) {
    uint64_t allowed = backend.rest();
    if (allowed == 0 || runs_are_drained() || !ring_server_stop_all())
        return false;
    if (allowed != FOREVER)
        timerfd_settime(timer, 0, &(struct itimerspec){.it_value = timespec_of(allowed)}, NULL);
    atomic_store(&is_asleep, true);
    if (!atomic_load(&is_woken))
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    atomic_store(&is_asleep, false);
    return true;
}

void loop_run(void) {
    uint64_t last_look = 0;
    bool has_slept = false; /* since a client was last heard */
    while (!runs_are_drained()) {
        loop_time = now_ns();
        if (loop_time - last_look > SOCKET_INTERVAL_NS) {
            uv_run(uv_default_loop(), UV_RUN_NOWAIT);
            last_look = loop_time;
        }
        if (atomic_load_explicit(&is_woken, memory_order_relaxed) && atomic_exchange(&is_woken, false))
            runs_unblock();
        bool heard = queues_serve();
        heard |= ring_server_gather();
        if (heard) {
            fruitless_sleeps = has_slept ? fruitless_sleeps + 1 : 0;
            has_slept = false;
        }
        enum turn turn = runs_advance();
        if (heard || turn == TURN_JOBS)
            last_activity = loop_time;
        else if (turn == TURN_IDLE && loop_time - last_activity >= spin_ns())
            has_slept |= sleep_if_allowed();
        else
            _mm_pause();
    }
}
