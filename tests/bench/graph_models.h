/* The graphs that `jm-bench graph` times, written as plain steps. graph_models.py has the same for PyTorch,
 * and writes the file that both read. */
#pragma once

#include <jm.h>
#include <stdbool.h>

enum { WORDS = 30522, POSITIONS = 512, WIDTH = 384, HEADS = 12, INNER = 1536, WIDE_HEAD = 128 };
enum { MOST_WEIGHTS = 128 };

/* Ends the process with jm_error() unless the status is JM_OK. */
void must(jm_status status);

struct model {
    jm_queue *queue;
    jm_type type;
    int layers;
    const char *next; /* in the file, the first byte that is not yet read */
    int weight_count;
    jm_tensor weights[MOST_WEIGHTS];
};

/* Makes constants of the encoder's weights. */
void encoder_load(struct model *model);

/* Its arguments are the words, as s64 in rows of `pitch`, and a row of WIDTH for each word. */
jm_graph *encoder_open(const struct model *model, int64_t sentences, int64_t length, int64_t pitch);

/* Its arguments are all queries, keys and values, in that order, and the output. */
jm_graph *attention_open(const struct model *model, int64_t heads, int64_t length, bool is_causal);
