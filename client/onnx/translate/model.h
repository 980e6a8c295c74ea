/* An ONNX graph, or a part of one, in jm's own structures. Nodes are in the order in which they can run. */
#pragma once

#include "client/onnx/translate/arena.h"
#include "client/onnx/translate/value.h"
#include "proto/failure.h"

struct builder;
struct node;

/* Works out a node's outputs from its inputs. Both arrays go on with ABSENT values, to at least MIN_SLOTS. */
typedef jm_status translator(struct builder *builder, const struct value *in, struct value *out);
enum { MIN_SLOTS = 8 };

/* What an operator's outputs need, to be known to the host. */
enum folding { NEVER_FOLDS, FOLDS_VALUES, FOLDS_SHAPES };

/* One element, from as many of these as the operator has inputs. */
typedef long double folder(long double x, long double u, long double v, jm_type type);

struct operation {
    const char *name; /* with its domain before it, unless that is ONNX's own */
    translator *translate;
    uint32_t types;         /* bit t: the first input may have the type t */
    const char *attributes; /* all that it honours, with spaces between */
    const char *program;
    uint32_t known_inputs; /* bit i: the host must know input i, which decides a shape */
    enum folding folding;
    folder *fold;
    const char *(*objection)(const struct node *node); /* why it cannot run after all, or NULL */
};

struct attribute {
    const char *name, *text;
    struct value value; /* of one that is not text */
};

/* A named tensor of the graph. */
struct variable {
    const char *name;
    jm_type type; /* JM_TYPE_NONE if jm has none for it */
    int rank;     /* 0 too if only a call will tell */
    struct node *producer;
    struct value constant; /* an initializer's, or ABSENT */
    bool must_be_known;
};

struct node {
    const char *name, *kind;
    int version;
    const struct operation *operation;   /* NULL if jm has none */
    struct variable **inputs, **outputs; /* NULL where one is left out */
    size_t input_count, output_count;
    size_t captured_count; /* further inputs, which a body such as a loop's reads */
    struct attribute *attributes;
    size_t attribute_count;
    bool must_fold;
};

struct model {
    struct arena arena;
    struct node *nodes;
    struct variable *variables, **inputs, **outputs;
    size_t node_count, variable_count, input_count, output_count;
};

/* ABSENT, or NULL, if the node has none of that name. */
struct value attribute_value(const struct node *node, const char *name);
const char *attribute_text(const struct node *node, const char *name);
int64_t attribute_integer(const struct node *node, const char *name, int64_t otherwise);

bool has_input(const struct node *node, size_t index);
bool has_output(const struct node *node, size_t index);
bool needs_to_know(const struct node *node, size_t input);

/* Marks all that shapes depend on. */
void mark_known(struct model *model);
