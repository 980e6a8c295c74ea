/* Several processes search one index. Each makes the index for itself, as it might read it from a file, yet
 * the daemon keeps one copy, and reads it once for all the searches that are waiting.
 *
 *     jmd -- build/examples/search
 */
#include <jm.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROCESSES = 4, ENTRIES = 20000, WIDTH = 64, QUERIES = 25, BEST = 5 };

static float entries[ENTRIES][WIDTH];

static void require(jm_status status) {
    if (status != JM_OK) {
        fprintf(stderr, "search: %s\n", jm_error());
        exit(1);
    }
}

/* Random signs, the same in every process. */
static void make_entries(void) {
    uint64_t state = 1;
    for (int i = 0; i < ENTRIES * WIDTH; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        entries[i / WIDTH][i % WIDTH] = state >> 63 ? 1 : -1;
    }
}

static jm_tensor new_row(jm_connection *connection, jm_type type, int64_t length) {
    jm_buffer *buffer;
    require(jm_buffer_host(connection, length * jm_type_size(type), &buffer));
    return jm_matrix(buffer, 0, type, 1, length);
}

/* Looks for entries of which every eighth value is lost. Returns how many came first in their search. */
static int search(int process) {
    jm_connection *connection;
    jm_queue *queue;
    jm_buffer *index;
    require(jm_connect(NULL, &connection));
    require(jm_queue_open(connection, "auto", &queue));
    make_entries();
    require(jm_buffer_constant(queue, entries, sizeof entries, &index));

    jm_operand operands[] = {{"a", new_row(connection, JM_F32, WIDTH)},
                             {"b", jm_transposed(jm_matrix(index, 0, JM_F32, ENTRIES, WIDTH))},
                             {"score", new_row(connection, JM_F32, BEST)},
                             {"found", new_row(connection, JM_S64, BEST)}};
    jm_job job = {sizeof job, JM_GEMM, .program = "score = row_top(acc, 5); found = row_argtop(acc, 5)",
                  .operands = operands, .operand_count = 4};
    float *query = jm_buffer_data(operands[0].tensor.buffer);
    const int64_t *found = jm_buffer_data(operands[3].tensor.buffer);
    int hits = 0;
    for (int i = 0; i < QUERIES; i++) {
        int wanted = (process * QUERIES + i) * 199;
        for (int j = 0; j < WIDTH; j++)
            query[j] = j % 8 ? entries[wanted][j] : 0;
        jm_ticket ticket;
        require(jm_submit(queue, &job, &ticket));
        require(jm_wait(queue, ticket, -1, NULL));
        hits += found[0] == wanted;
    }
    jm_disconnect(connection);
    return hits;
}

int main(void) {
    for (int process = 0; process < PROCESSES; process++)
        if (fork() == 0) {
            int hits = search(process);
            printf("process %d found %d of %d\n", process, hits, QUERIES);
            return hits != QUERIES;
        }
    int succeeded = 0;
    for (int status; wait(&status) > 0;)
        succeeded += status == 0;
    return succeeded != PROCESSES;
}
