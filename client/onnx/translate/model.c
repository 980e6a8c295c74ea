#include "client/onnx/translate/model.h"

static const struct attribute *find_attribute(const struct node *node, const char *name) {
    static const struct attribute none;
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return &none;
}

struct value attribute_value(const struct node *node, const char *name) {
    return find_attribute(node, name)->value;
}

const char *attribute_text(const struct node *node, const char *name) {
    return find_attribute(node, name)->text;
}

int64_t attribute_integer(const struct node *node, const char *name, int64_t otherwise) {
    struct value value = attribute_value(node, name);
    return is_uniform(value) ? integer_at(value, 0) : otherwise;
}

bool has_input(const struct node *node, size_t index) {
    return index < node->input_count && node->inputs[index];
}

bool has_output(const struct node *node, size_t index) {
    return index < node->output_count && node->outputs[index];
}

bool needs_to_know(const struct node *node, size_t input) {
    return input < MIN_SLOTS && node->operation->known_inputs >> input & 1;
}

void mark_known(struct model *model) {
    for (size_t n = model->node_count; n--;) {
        struct node *node = &model->nodes[n];
        for (size_t i = 0; i < node->output_count; i++)
            node->must_fold |= node->outputs[i] && node->outputs[i]->must_be_known;
        bool needs_all = node->must_fold && node->operation->folding == FOLDS_VALUES;
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] && (needs_all || needs_to_know(node, i)))
                node->inputs[i]->must_be_known = true;
    }
}
