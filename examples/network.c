/* A two-layer network with a softmax, described once and run as one job. */
#include <jm.h>
#include <stdio.h>

int main(void) {
    static const float weights[2][6] = {{1, -1, 0.5F, 2, 1, -0.5F}, {1, 0, 0, 1, 1, -1}};
    jm_connection *jm;
    jm_queue *queue;
    jm_graph *graph;
    jm_buffer *w, *memory, *in, *out, *hidden;
    if (jm_connect(NULL, &jm) || jm_queue_open(jm, "auto", &queue) || jm_buffer_host(jm, 128, &memory) ||
        jm_buffer_constant(queue, weights, sizeof weights, &w) || jm_graph_open(queue, &graph) ||
        jm_graph_argument(graph, 8, &in) || jm_graph_argument(graph, 8, &out) ||
        jm_graph_temporary(graph, 12, &hidden))
        return fprintf(stderr, "%s\n", jm_error()), 1;
    jm_tensor x = jm_vector(in, 0, JM_F32, 2), h = jm_vector(hidden, 0, JM_F32, 3);
    jm_tensor y = jm_vector(out, 0, JM_F32, 2);
    const char *programs[] = {"d = relu(acc)", "e = exp(acc - row_max(acc)); d = e / row_sum(e)"};
    jm_operand layers[2][3] = {{{"a", x}, {"b", jm_matrix(w, 0, JM_F32, 2, 3)}, {"d", h}},
                               {{"a", h}, {"b", jm_matrix(w, 24, JM_F32, 3, 2)}, {"d", y}}};
    for (int i = 0; i < 2; i++) {
        jm_job job = {sizeof job, JM_GEMM, .program = programs[i], .operands = layers[i], .operand_count = 3};
        if (jm_graph_add(graph, &job))
            return fprintf(stderr, "%s\n", jm_error()), 1;
    }
    float *data = jm_buffer_data(memory);
    for (int i = 0; i < 2; i++) {
        data[i] = 1;
        jm_ticket ticket;
        if (jm_graph_run(graph, (jm_argument[]){{memory, 0}, {memory, 64}}, 2, NULL, 0, &ticket) ||
            jm_wait(queue, ticket, -1, NULL))
            return fprintf(stderr, "%s\n", jm_error()), 1;
        printf("%.3f %.3f\n", data[16], data[17]);
    }
    jm_disconnect(jm);
    return 0;
}
