/* jm's side of `jm-bench graph`: a whole client, which answers as peer_graph.py does. */
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/clock.h"
#include "tests/bench/graph_models.h"

enum { MOST_STEPS = 256 };

static struct {
    char task[32];
    long items, batch, shortest, longest; /* an item is a sentence, or else a head */
    long next;                            /* the next call's first item */
    bool is_encoder;
    struct model model;
    const int64_t *lengths;
    const float *expected;
    jm_buffer *inputs, *output;
    jm_graph *graphs[POSITIONS + 1], *latest; /* by length */
    double calls, merged;
} client;

static long width(void) {
    return client.is_encoder ? WIDTH : WIDE_HEAD;
}

static jm_graph **graph_for(long item) {
    return &client.graphs[client.is_encoder ? client.lengths[item] : 0];
}

/* Returns the call's first item. */
static long call(void) {
    long item = client.next;
    jm_graph **graph = graph_for(item);
    if (!*graph)
        *graph = client.is_encoder
                     ? encoder_open(&client.model, client.batch, client.lengths[item], client.longest)
                     : attention_open(&client.model, client.batch, client.longest,
                                      strcmp(client.task, "causal") == 0);
    jm_argument arguments[] = {{client.inputs, item * client.longest * sizeof(int64_t)}, {client.output, 0}};
    jm_ticket ticket;
    jm_report report = {.struct_size = sizeof report};
    must(jm_graph_run(client.latest = *graph, arguments, 2, NULL, 0, &ticket));
    must(jm_wait(client.model.queue, ticket, -1, &report));
    client.calls++;
    client.merged += report.merged ? (double)report.merged : 1;
    client.next = client.shortest < client.longest ? (item + 1) % client.items : item;
    return item;
}

static double value_at(const void *data, long index) {
    float value = 0;
    size_t size = jm_type_size(client.model.type);
    memcpy((char *)(&value + 1) - size, (const char *)data + index * size, size);
    return value;
}

/* As is_right() in graph_models.py. It leaves NaN behind, so that no call passes on another's result. */
static bool is_right(long item) {
    long length = client.lengths[item], rows = client.batch * length;
    size_t size = rows * width() * jm_type_size(client.model.type);
    char *found = malloc(size);
    if (!found)
        errx(1, "out of memory");
    must(jm_buffer_read(client.model.queue, client.output, 0, found, size));
    bool are_all_right = true;
    for (long row = 0; row < rows; row++) {
        const float *wanted =
            client.expected + ((item + row / length) * client.longest + row % length) * width();
        double error = 0, whole = 0;
        for (long i = 0; i < width(); i++) {
            double difference = value_at(found, row * width() + i) - wanted[i];
            error += difference * difference;
            whole += (double)wanted[i] * wanted[i];
        }
        are_all_right &= sqrt(error / whole) <= (client.model.type == JM_BF16 ? 0.04 : 1e-4);
    }
    must(jm_buffer_write(client.model.queue, client.output, 0, memset(found, 0xff, size), size));
    free(found);
    return are_all_right;
}

static const char *map_file(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    void *bytes =
        file < 0 ? MAP_FAILED : mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED)
        err(1, "%s", path);
    close(file);
    return bytes;
}

static bool open_case(const char *line) {
    char path[64], type[8], device[32];
    struct model *model = &client.model;
    // NOLINTNEXTLINE(cert-err34-c): the line is jm-bench's own
    if (sscanf(line, "open %31s %63s %7s %d %ld %ld %ld %ld %31s %ld", client.task, path, type,
               &model->layers, &client.items, &client.batch, &client.shortest, &client.longest, device,
               &client.next) != 10)
        errx(1, "cannot read: %s", line);
    jm_connection *connection;
    must(jm_connect(NULL, &connection));
    must(jm_queue_open(connection, device, &model->queue));
    model->type = strcmp(type, "bf16") == 0 ? JM_BF16 : JM_F32;
    model->next = map_file(path);
    client.is_encoder = strcmp(client.task, "encoder") == 0;
    if (client.is_encoder)
        encoder_load(model);
    size_t row_bytes = width() * jm_type_size(model->type);
    size_t input_bytes =
        client.items * client.longest * (client.is_encoder ? sizeof(int64_t) : 3 * row_bytes);
    must(jm_buffer_device(model->queue, input_bytes, &client.inputs));
    must(jm_buffer_write(model->queue, client.inputs, 0, model->next, input_bytes));
    must(jm_buffer_device(model->queue, client.batch * client.longest * row_bytes, &client.output));
    client.lengths = (const int64_t *)(model->next + input_bytes);
    client.expected = (const float *)(client.lengths + client.items);
    return is_right(call());
}

static bool check(void) {
    bool are_all_right = is_right(call());
    for (long i = 1; i < client.items && client.shortest < client.longest; i++)
        are_all_right &= is_right(call());
    return are_all_right;
}

/* The mean milliseconds by which a length's first call is longer than its second. */
static double time_new_lengths(void) {
    double extra = 0, count = 0;
    for (long item = 0; item < client.items; item++) {
        if (*graph_for(item))
            continue;
        for (int sign = 1; sign >= -1; sign -= 2) {
            uint64_t start = now_ns();
            client.next = item;
            call();
            extra += sign * (double)(now_ns() - start);
        }
        count++;
    }
    return extra / count / MILLISECOND;
}

static void describe(void) {
    static jm_step_report steps[MOST_STEPS];
    size_t count;
    must(jm_graph_report(client.latest, steps, MOST_STEPS, &count));
    printf("%.1f calls ran as one, in %zu steps:", client.merged / client.calls, count);
    count = count < MOST_STEPS ? count : MOST_STEPS;
    for (size_t i = 0; i < count; i++) {
        double seconds = 0, uses = 0;
        bool is_first = true;
        for (size_t j = 0; j < count; j++) {
            if (strcmp(steps[i].kernel, steps[j].kernel) != 0)
                continue;
            is_first &= j >= i;
            seconds += steps[j].seconds;
            uses++;
        }
        if (is_first)
            printf(" %.0f %s (%.0f us)", uses, steps[i].kernel, seconds * 1e6);
    }
}

int main(void) {
    for (char line[256]; fgets(line, sizeof line, stdin); putchar('\n'), fflush(stdout)) {
        if (strncmp(line, "open", 4) == 0 || strncmp(line, "check", 5) == 0) {
            fputs((line[0] == 'o' ? open_case(line) : check()) ? "right" : "wrong", stdout);
        } else if (strncmp(line, "run", 3) == 0) {
            client.calls = client.merged = 0;
            for (long left = strtol(strrchr(line, ' '), NULL, 10); left > 0; left--)
                call();
            fputs("done", stdout);
        } else if (strncmp(line, "lengths", 7) == 0) {
            printf("%g", time_new_lengths());
        } else {
            describe();
        }
    }
    return 0;
}
