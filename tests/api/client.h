/* What the tests of libjm share: a connection with a queue and a host buffer, and a few jobs. */
#pragma once

#include <jm.h>
#include <sys/types.h>

#include "tests/unit/cmocka.h"

enum { MEMORY_FLOATS = 1 << 16 };

extern jm_connection *connection;
extern jm_queue *queue;
extern jm_buffer *memory;
extern float *floats; /* the memory's, which start as 0, 1, 2... */

int client_open(void **state);
int client_close(void **state);

#define CLIENT_TEST(test) cmocka_unit_test_setup_teardown(test, client_open, client_close)

#define assert_ok(call)                            \
    do {                                           \
        if ((call) != JM_OK)                       \
            fail_msg("%s: %s", #call, jm_error()); \
    } while (0)

#define assert_fails(call, status, words)   \
    do {                                    \
        assert_int_equal(call, status);     \
        assert_contains(jm_error(), words); \
    } while (0)

/* A dense f32 matrix that starts at this element of the memory. */
jm_tensor floats_at(int first, int64_t rows, int64_t columns);

#define OPERANDS(...)                        \
    .operands = (jm_operand[]){__VA_ARGS__}, \
    .operand_count = sizeof((jm_operand[]){__VA_ARGS__}) / sizeof(jm_operand)
#define GEMM(...) (&(jm_job){.struct_size = sizeof(jm_job), .kind = JM_GEMM, __VA_ARGS__})
#define APPLY(text, ...) \
    (&(jm_job){.struct_size = sizeof(jm_job), .kind = JM_APPLY, .program = text, __VA_ARGS__})

jm_status run_on(jm_queue *on, const jm_job *job);
jm_status run(const jm_job *job);
jm_status copy(jm_queue *on, jm_tensor to, jm_tensor from);

/* A product over zero strides that would take years. It writes the memory's last element. */
jm_ticket submit_endless(jm_queue *on);

/* From the daemon's status. */
struct totals {
    uint64_t device_memory, host_memory, jobs_in_flight, jobs_merged;
    pid_t supervisor, worker;
};
struct totals daemon_totals(void);

/* Returns once SIGSTOP has taken hold. */
void stop_process(pid_t pid);

/* For what the daemon frees in its own time. */
void await_device_memory(uint64_t bytes);
