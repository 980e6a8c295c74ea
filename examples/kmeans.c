/* k-means in a few jobs a round. No distance is ever stored.
 *
 *     jmd -- build/examples/kmeans
 */
#include <jm.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 4000, WIDTH = 32, CLUSTERS = 8, MOST_ROUNDS = 50 };

static jm_connection *connection;
static jm_queue *queue;

static void require(jm_status status) {
    if (status != JM_OK) {
        fprintf(stderr, "kmeans: %s\n", jm_error());
        exit(1);
    }
}

static jm_tensor new_matrix(jm_type type, int64_t rows, int64_t columns) {
    jm_buffer *buffer;
    require(jm_buffer_device(queue, rows * columns * jm_type_size(type), &buffer));
    return jm_matrix(buffer, 0, type, rows, columns);
}

static void submit(jm_job_kind kind, const char *program, const jm_operand *operands, size_t count) {
    jm_job job = {sizeof job, kind, .program = program, .operands = operands, .operand_count = count};
    require(jm_submit(queue, &job, NULL));
}

#define SUBMIT(kind, program, ...)                     \
    submit(kind, program, (jm_operand[]){__VA_ARGS__}, \
           sizeof((jm_operand[]){__VA_ARGS__}) / sizeof(jm_operand))

int main(void) {
    require(jm_connect(NULL, &connection));
    require(jm_queue_open(connection, "auto", &queue));
    jm_tensor points = new_matrix(JM_F32, POINTS, WIDTH), centres = new_matrix(JM_F32, CLUSTERS, WIDTH);
    jm_tensor labels = new_matrix(JM_S64, POINTS, 1), members = new_matrix(JM_F32, POINTS, CLUSTERS);
    jm_tensor counts = new_matrix(JM_F32, 1, CLUSTERS), spread = new_matrix(JM_F32, 1, 1);

    /* Point i belongs to cluster i % 8, with noise whose mean square is 1/2. The first points start as
     * centres. */
    SUBMIT(JM_APPLY, "x = (col % 8 == row % 8 ? 3 : 0) + sin(f64(row * 32 + col) * (row + 0.5))",
           {"x", points});
    SUBMIT(JM_APPLY, "c = x", {"c", centres}, {"x", jm_matrix(points.buffer, 0, JM_F32, CLUSTERS, WIDTH)});

    float error = 0, last_error = -1;
    for (int round = 1; error != last_error && round <= MOST_ROUNDS; round++) {
        SUBMIT(JM_GEMM, "label = row_argmin(col_sum(c*c) - 2*acc)", {"a", points},
               {"b", jm_transposed(centres)}, {"c", jm_transposed(centres)}, {"label", labels});
        SUBMIT(JM_APPLY, "member = label == col; count = col_sum(member)", {"label", labels},
               {"member", members}, {"count", counts});
        SUBMIT(JM_GEMM, "c = count > 0 ? acc / count : c", {"a", jm_transposed(members)}, {"b", points},
               {"count", jm_transposed(counts)}, {"c", centres});
        SUBMIT(JM_APPLY, "t = x - take(c, label); spread = col_mean(row_mean(t*t))", {"x", points},
               {"c", centres}, {"label", labels}, {"spread", spread});
        last_error = error;
        require(jm_buffer_read(queue, spread.buffer, 0, &error, sizeof error));
        printf("round %d: mean square error %.3f\n", round, error);
    }

    float sizes[CLUSTERS];
    require(jm_buffer_read(queue, counts.buffer, 0, sizes, sizeof sizes));
    fputs("sizes:", stdout);
    for (int i = 0; i < CLUSTERS; i++)
        printf(" %.0f", sizes[i]);
    putchar('\n');
    jm_disconnect(connection);
    return 0;
}
