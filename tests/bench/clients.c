#include "tests/bench/clients.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/clock.h"

enum { MAX_SHAPES = 2048, MAX_LATENCIES = 1 << 16, CHECKED_SHAPES = 4 };

struct command {
    enum { PREPARE, RUN, MEASURE_MEMORY } kind;
    struct workload workload;
    uint64_t start, end, interval;
};

struct answer {
    bool is_right;
    uint64_t free_memory;
    struct tally tally;
};

/* A client's own state. */
static struct {
    const struct library *library;
    struct bench_device device;
    struct product product;
    int shapes[MAX_SHAPES][3];
    int shape_count;
} client;

static void multiply_through_jm(const struct product *product) {
    jobs_run(product->device->queue, &product->job, 1);
}

const struct library library_jm = {.name = "jm", .multiply = multiply_through_jm};

static void run_shape(uint64_t turn) {
    const int *sizes = client.shapes[turn % client.shape_count];
    const int sides[3][2] = {{sizes[0], sizes[2]}, {sizes[2], sizes[1]}, {sizes[0], sizes[1]}};
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        jm_tensor *tensor = &client.product.operands[place].tensor;
        tensor->sizes[0] = sides[place][0];
        tensor->sizes[1] = tensor->strides[0] = sides[place][1];
    }
    client.library->multiply(&client.product);
}

static bool last_result_is_right(void) {
    if (!client.library->fetch_result)
        return product_check(&client.product, NULL);
    struct result result =
        result_in_memory(client.library->name, client.library->fetch_result(&client.product));
    return product_check(&client.product, &result);
}

static bool prepare(const struct workload *workload, unsigned seed) {
    if (client.shape_count) {
        product_close(&client.product);
        if (client.library->close)
            client.library->close();
    }
    struct shape largest = shape_of(workload->most, workload->most, workload->most);
    product_open(&client.product, &client.device, workload->on_device, &largest, workload->type,
                 workload->type);
    if (client.library->open)
        client.library->open(&client.product);
    client.shape_count = MIN(workload->shape_count, MAX_SHAPES);
    int choices = (workload->most - workload->least) / workload->grain + 1;
    bool is_right = true;
    for (int i = 0; i < client.shape_count; i++) {
        for (int axis = 0; axis < 3; axis++)
            client.shapes[i][axis] = workload->least + rand_r(&seed) % choices * workload->grain;
        /* A library on the CPU has nothing to warm, and would take seconds over every shape. */
        if (i < CHECKED_SHAPES || client.library != &library_openblas)
            run_shape(i);
        if (i < CHECKED_SHAPES)
            is_right &= last_result_is_right();
    }
    return is_right;
}

static int compare_times(const void *one, const void *other) {
    return (*(const uint64_t *)one > *(const uint64_t *)other) -
           (*(const uint64_t *)one < *(const uint64_t *)other);
}

static struct tally run_on_schedule(const struct command *command) {
    static uint64_t latencies[MAX_LATENCIES];
    size_t count = 0;
    for (uint64_t due = command->start; due < command->end && count < MAX_LATENCIES;
         due += command->interval) {
        while (now_ns() < due)
            continue;
        run_shape(count);
        latencies[count++] = now_ns() - due;
    }
    qsort(latencies, count, sizeof *latencies, compare_times);
    size_t percentile = count * 99 / 100;
    return (struct tally){.p99_seconds = (double)latencies[percentile] / SECOND,
                          .worst_seconds = count ? (double)latencies[count - 1] / SECOND : 0};
}

static struct tally run_flat_out(const struct command *command) {
    static uint64_t turn;
    uint64_t first_turn = turn, now;
    do
        run_shape(turn++);
    while ((now = now_ns()) < command->end);
    return (struct tally){.rate = (double)(turn - first_turn) * SECOND / (double)(now - command->start)};
}

_Noreturn static void serve(int socket, const struct library *library, const char *device, unsigned seed) {
    client.library = library;
    bench_device_open(&client.device, device);
    for (struct command command; recv(socket, &command, sizeof command, 0) == sizeof command;) {
        struct answer answer = {.is_right = true};
        if (command.kind == PREPARE) {
            answer.is_right = prepare(&command.workload, seed);
        } else if (command.kind == MEASURE_MEMORY) {
            answer.free_memory = library->free_device_memory();
        } else {
            struct timespec start = timespec_of(command.start);
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start, NULL);
            answer.tally = command.interval ? run_on_schedule(&command) : run_flat_out(&command);
        }
        send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
    }
    /* Unlike _exit, this lets CUDA leave an MPS server in good order. */
    exit(0);
}

pid_t fork_bound(void) {
    fflush(NULL);
    pid_t pid = fork();
    if (pid < 0)
        bench_fatal("cannot start a process: %m");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

void clients_spawn(struct clients *clients, const struct library *library, const char *device, int size) {
    clients->size = size;
    for (int i = 0; i < size; i++) {
        int pair[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
            bench_fatal("cannot make a socket: %m");
        if ((clients->pids[i] = fork_bound()) == 0)
            serve(pair[1], library, device, i + 1);
        close(pair[1]);
        clients->sockets[i] = pair[0];
    }
}

void clients_stop(struct clients *clients) {
    for (int i = 0; i < clients->size; i++) {
        shutdown(clients->sockets[i], SHUT_RDWR);
        close(clients->sockets[i]);
    }
    for (int i = 0; i < clients->size; i++)
        waitpid(clients->pids[i], NULL, 0);
}

static void give_command(const struct clients *clients, const struct command *command) {
    for (int i = 0; i < clients->size; i++)
        send(clients->sockets[i], command, sizeof *command, MSG_NOSIGNAL);
}

static struct answer answer_of(const struct clients *clients, int index) {
    struct answer answer;
    if (recv(clients->sockets[index], &answer, sizeof answer, 0) != sizeof answer || !answer.is_right)
        bench_fatal("a client process failed");
    return answer;
}

void clients_prepare(struct clients *clients, struct workload workload) {
    give_command(clients, &(struct command){.kind = PREPARE, .workload = workload});
    for (int i = 0; i < clients->size; i++)
        answer_of(clients, i);
}

void clients_start(struct clients *clients, double seconds, double interval_seconds) {
    uint64_t start = now_ns() + 10 * MILLISECOND;
    give_command(clients, &(struct command){.kind = RUN,
                                            .start = start,
                                            .end = start + (uint64_t)(seconds * SECOND),
                                            .interval = (uint64_t)(interval_seconds * SECOND)});
}

struct tally clients_finish(struct clients *clients) {
    struct tally all = {.slowest_rate = INFINITY};
    for (int i = 0; i < clients->size; i++) {
        struct tally one = answer_of(clients, i).tally;
        all.rate += one.rate;
        all.slowest_rate = fmin(all.slowest_rate, one.rate);
        all.p99_seconds = fmax(all.p99_seconds, one.p99_seconds);
        all.worst_seconds = fmax(all.worst_seconds, one.worst_seconds);
    }
    return all;
}

uint64_t clients_free_device_memory(struct clients *clients) {
    send(clients->sockets[0], &(struct command){.kind = MEASURE_MEMORY}, sizeof(struct command),
         MSG_NOSIGNAL);
    return answer_of(clients, 0).free_memory;
}
