#include "tests/conformance/graphs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/selftest/dice.h"
#include "kernels/reference/elements.h"
#include "proto/clock.h"
#include "tests/conformance/random_graph.h"

enum {
    QUEUES = 3,
    BURSTS = 3,
    RUNS = 4 /* in a burst */,
    MOST_BYTES = MOST_GRAPH_ROWS * MOST_GRAPH_ROWS * 4
};

/* One queue's graph, and a second set of buffers for its jobs one by one. */
struct twins {
    jm_queue *queue;
    jm_graph *graph;
    struct random_graph recipe;
    jm_buffer *for_graph[MOST_STORES], *for_jobs[MOST_STORES], *in_steps[MOST_STORES];
    jm_argument arguments[MOST_STORES];
    size_t argument_count;
    bool has_scalar;
    jm_ticket ticket;
};

static struct {
    jm_connection *connection;
    struct twins twins[QUEUES];
    uint64_t runs, merged_runs, jobs, steps;
} trial;

static uint64_t bytes_of(const struct store *store) {
    return store->elements * jm_type_size(store->type);
}

static jm_status make_buffer(jm_queue *queue, const struct store *store, const char *bytes,
                             jm_buffer **buffer) {
    if (store->role == CONSTANT)
        return jm_buffer_constant(queue, bytes, bytes_of(store), buffer);
    jm_status status = store->on_device ? jm_buffer_device(queue, bytes_of(store), buffer)
                                        : jm_buffer_host(trial.connection, bytes_of(store), buffer);
    if (!status && !store->on_device)
        memcpy(jm_buffer_data(*buffer), bytes, bytes_of(store));
    return status || !store->on_device || store->role == TEMPORARY
               ? status
               : jm_buffer_write(queue, *buffer, 0, bytes, bytes_of(store));
}

static jm_status make_store(struct twins *twins, int index, uint64_t seed) {
    const struct store *store = &twins->recipe.stores[index];
    struct dice dice = {
        seed + index + (store->role == CONSTANT ? 0 : (twins - trial.twins + 1) * MOST_STORES), 0};
    static char bytes[MOST_BYTES];
    for (int64_t i = 0; i < store->elements; i++)
        element_write(store->type, bytes + i * jm_type_size(store->type),
                      jm_integer("", roll_between(&dice, -FIRST_MAGNITUDE, FIRST_MAGNITUDE)).value);
    jm_status status = make_buffer(twins->queue, store, bytes, &twins->for_jobs[index]);
    if (status || store->role == TEMPORARY)
        return status ? status : jm_graph_temporary(twins->graph, bytes_of(store), &twins->in_steps[index]);
    if ((status = make_buffer(twins->queue, store, bytes, &twins->for_graph[index])))
        return status;
    twins->in_steps[index] = twins->for_graph[index];
    if (store->role == CONSTANT || store->role == KEPT)
        return JM_OK;
    twins->arguments[twins->argument_count++] = (jm_argument){twins->for_graph[index], 0};
    return jm_graph_argument(twins->graph, bytes_of(store), &twins->in_steps[index]);
}

static jm_job job_on(const struct graph_job *job, jm_buffer *const *buffers, const jm_scalar *scalar,
                     jm_operand operands[MOST_JOB_OPERANDS]) {
    for (int i = 0; i < job->operand_count; i++) {
        operands[i] = job->operands[i];
        operands[i].tensor.buffer = buffers[job->stores[i]];
    }
    return (jm_job){sizeof(jm_job),
                    job->kind,
                    .program = job->program,
                    .operands = operands,
                    .operand_count = job->operand_count,
                    .scalars = scalar,
                    .scalar_count = job->has_scalar};
}

static jm_status open_twins(struct twins *twins, const char *device, uint64_t seed, int64_t rows) {
    random_graph_make(&twins->recipe, seed, rows);
    jm_status status;
    if (!(status = jm_queue_open(trial.connection, device, &twins->queue)))
        status = jm_graph_open(twins->queue, &twins->graph);
    for (int i = 0; i < twins->recipe.store_count && !status; i++)
        status = make_store(twins, i, seed);
    for (int i = 0; i < twins->recipe.job_count && !status; i++) {
        jm_operand operands[MOST_JOB_OPERANDS];
        jm_scalar never_used = jm_real("s", 1e9);
        jm_job job = job_on(&twins->recipe.jobs[i], twins->in_steps, &never_used, operands);
        twins->has_scalar |= job.scalar_count > 0;
        status = jm_graph_add(twins->graph, &job);
    }
    return status;
}

/* Mostly the same in all queues. */
static jm_scalar scalar_of(const struct twins *twins, int run) {
    return jm_integer("s", run == 1 ? 1 + (twins - trial.twins) : 2 + run % 2);
}

static jm_status run_jobs(struct twins *twins, int run) {
    jm_scalar scalar = scalar_of(twins, run);
    jm_status status = JM_OK;
    for (int i = 0; i < twins->recipe.store_count && !status; i++) {
        jm_operand whole = {
            "y", jm_vector(twins->for_jobs[i], 0, JM_U8, (int64_t)bytes_of(&twins->recipe.stores[i]))};
        if (twins->recipe.stores[i].role == TEMPORARY)
            status = jm_submit(twins->queue,
                               &(jm_job){sizeof(jm_job), JM_APPLY, .program = "y = 0", .operands = &whole,
                                         .operand_count = 1},
                               NULL);
    }
    for (int i = 0; i < twins->recipe.job_count && !status; i++) {
        jm_operand operands[MOST_JOB_OPERANDS];
        jm_job job = job_on(&twins->recipe.jobs[i], twins->for_jobs, &scalar, operands);
        status = jm_submit(twins->queue, &job, &twins->ticket);
    }
    return status ? status : jm_wait(twins->queue, twins->ticket, -1, NULL);
}

static jm_status read_store(const struct twins *twins, jm_buffer *buffer, char *bytes) {
    if (!jm_buffer_data(buffer))
        return jm_buffer_read(twins->queue, buffer, 0, bytes, jm_buffer_size(buffer));
    memcpy(bytes, jm_buffer_data(buffer), jm_buffer_size(buffer));
    return JM_OK;
}

/* Returns what is wrong, or NULL. */
static const char *compare(const struct twins *twins) {
    static char found[MOST_BYTES], wanted[MOST_BYTES], text[128];
    for (int i = 0; i < twins->recipe.store_count; i++) {
        const struct store *store = &twins->recipe.stores[i];
        if (store->role == TEMPORARY || store->role == CONSTANT)
            continue;
        if (read_store(twins, twins->for_graph[i], found) || read_store(twins, twins->for_jobs[i], wanted))
            return jm_error();
        for (uint64_t at = 0; at < bytes_of(store); at += jm_type_size(store->type)) {
            long double one = element_value(store->type, found + at),
                        other = element_value(store->type, wanted + at);
            if (one != other) {
                snprintf(text, sizeof text,
                         "queue %td has %Lg at byte %" PRIu64 " of buffer %d, where the jobs give %Lg",
                         twins - trial.twins, one, at, i, other);
                return text;
            }
        }
    }
    return NULL;
}

static const char *check_burst(struct twins *twins, int runs) {
    for (jm_ticket last = twins->ticket, run = 0; run < (jm_ticket)runs; run++) {
        jm_report report = {.struct_size = sizeof report};
        if (jm_wait(twins->queue, last - run, -1, &report))
            return jm_error();
        trial.runs++;
        trial.merged_runs += report.merged > 1;
    }
    for (int run = 0; run < runs; run++)
        if (run_jobs(twins, run))
            return jm_error();
    return compare(twins);
}

static const char *run_burst(int runs) {
    for (int run = 0; run < runs; run++)
        for (struct twins *twins = trial.twins; twins < trial.twins + QUEUES; twins++) {
            jm_scalar scalar = scalar_of(twins, run);
            if (jm_graph_run(twins->graph, twins->arguments, twins->argument_count, &scalar,
                             twins->has_scalar, &twins->ticket))
                return jm_error();
        }
    const char *fault = NULL;
    for (int i = 0; i < QUEUES && !fault; i++)
        fault = check_burst(&trial.twins[i], runs);
    return fault;
}

static void print_jobs(const struct random_graph *recipe) {
    static const char *const roles[] = {"input", "state", "output", "constant", "kept", "temporary"};
    for (const struct graph_job *job = recipe->jobs; job < recipe->jobs + recipe->job_count; job++) {
        printf("    %s", job->program);
        for (int i = 0; i < job->operand_count; i++) {
            const jm_tensor *view = &job->operands[i].tensor;
            printf("; %s: %s %d+%" PRIu64 " %s %jdx%jd:%jd,%jd", job->operands[i].name,
                   roles[recipe->stores[job->stores[i]].role], job->stores[i], view->offset,
                   type_name(view->type), view->sizes[0], view->sizes[1], view->strides[0], view->strides[1]);
        }
        printf("\n");
    }
}

static const char *run_case(const struct suite *suite, const char *device, uint64_t number) {
    struct dice dice = {random_bits(suite->trials.seed, number), 0};
    uint64_t seed = roll_bits(&dice);
    memset(trial.twins, 0, sizeof trial.twins);
    if (jm_connect_bounded(NULL, suite->silence_ms, &trial.connection))
        return jm_error();
    for (int i = 0; i < QUEUES; i++)
        if (open_twins(&trial.twins[i], device, seed, roll_between(&dice, 1, MOST_GRAPH_ROWS)))
            return jm_error();
    if (suite->verbosity > 1)
        print_jobs(&trial.twins[0].recipe);
    const char *fault = NULL;
    for (int burst = 0; burst < BURSTS && !fault; burst++)
        fault = run_burst(burst ? RUNS : 1);
    size_t steps = 0;
    if (!fault && jm_graph_report(trial.twins[0].graph, NULL, 0, &steps))
        return jm_error();
    trial.jobs += trial.twins[0].recipe.job_count;
    trial.steps += steps;
    return fault;
}

int graphs_run(const struct suite *suite, const jm_device_info *device) {
    int failures = 0;
    uint64_t began = now_ns(), count = 0;
    trial.runs = trial.merged_runs = trial.jobs = trial.steps = 0;
    for (; count < suite->rounds && (double)(now_ns() - began) / SECOND < suite->seconds; count++) {
        uint64_t number = suite->only_case >= 0 ? (uint64_t)suite->only_case : count;
        const char *fault = run_case(suite, device->name, number);
        if (fault)
            printf("--graphs --device %s --seed %" PRIu64 " --case %" PRIu64 ": %s\n", device->name,
                   suite->trials.seed, number, fault);
        failures += fault != NULL;
        jm_disconnect(trial.connection);
    }
    printf("%s: %d of %" PRIu64 " graphs failed; %" PRIu64 " jobs ran as %" PRIu64 " steps; %" PRIu64
           " of %" PRIu64 " runs were merged\n",
           device->name, failures, count, trial.jobs, trial.steps, trial.merged_runs, trial.runs);
    return failures;
}
