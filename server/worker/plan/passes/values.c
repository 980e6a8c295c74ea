/* The job's program as a graph: what each value needs, and which reductions can go together. */
#include <string.h>

#include "server/worker/plan/passes/splitter.h"

bool shapes_equal(const struct shape *one, const struct shape *other) {
    return memcmp(one->sizes, other->sizes, sizeof one->sizes) == 0;
}

double shape_elements(const struct shape *shape) {
    double elements = 1;
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        elements *= (double)shape->sizes[axis];
    return elements;
}

static int find_partner(struct splitter *splitter, const struct value *value) {
    struct ir_node wanted = value->node;
    wanted.reduction -= REDUCE_ARGMAX - REDUCE_MAX;
    wanted.type = splitter->values[wanted.arguments[0]].node.type;
    for (int id = 0; id < splitter->value_count; id++) {
        const struct ir_node *node = &splitter->values[id].node;
        if (node->reduction == wanted.reduction && node->axis == wanted.axis && node->k == wanted.k &&
            node->arguments[0] == wanted.arguments[0])
            return id;
    }
    splitter->values[splitter->value_count] =
        (struct value){wanted, value->shape, value->domain, .height = value->height};
    return splitter->value_count++;
}

void values_read(struct splitter *splitter) {
    const struct ir_program *program = splitter->description->problem.program;
    splitter->value_count = (int)program->node_count;
    for (uint32_t id = 0; id < program->node_count; id++) {
        const struct value_shape *shape = &splitter->description->values->shapes[id];
        const struct ir_node *node = &program->nodes[id];
        struct value *value = &splitter->values[id];
        *value = (struct value){.node = *node};
        memcpy(value->shape.sizes, shape->sizes, sizeof shape->sizes);
        value->domain = value->shape;
        for (int i = 0; i < node->argument_count; i++) {
            splitter->values[node->arguments[i]].users++;
            value->height = MAX(value->height, splitter->values[node->arguments[i]].height);
        }
        if (node->op == IR_REDUCE) {
            value->domain.sizes[reduced_axis(node)] = shape->length;
            value->height++;
        }
    }
    for (uint32_t id = 0; id < program->node_count; id++)
        if (ir_gives_index(&program->nodes[id]))
            splitter->values[id].partner = find_partner(splitter, &splitter->values[id]);
}

/* One of no elements is a constant. */
bool is_pending(const struct value *value) {
    return value->node.op == IR_REDUCE && !value->known && value->domain.sizes[reduced_axis(&value->node)];
}

void values_reach(const struct splitter *splitter, struct value_set *set, bool is_deep) {
    for (int id = splitter->value_count; id--;) {
        const struct value *value = &splitter->values[id];
        if (!set->has[id] || value->known || (value->node.op == IR_REDUCE && !(is_deep && is_pending(value))))
            continue;
        for (int i = 0; i < value->node.argument_count; i++)
            set->has[value->node.arguments[i]] = true;
    }
}

void group_arguments(const struct splitter *splitter, const struct group *group, struct value_set *set) {
    memset(set, 0, sizeof *set);
    for (int i = 0; i < group->count; i++)
        set->has[splitter->values[group->values[i]].node.arguments[0]] = true;
}

int group_find(const struct group *group, int value) {
    for (int i = 0; i < group->count; i++)
        if (group->values[i] == value)
            return i;
    return -1;
}

static bool go_together(const struct value *one, const struct value *other) {
    if (ir_is_top(&one->node) || ir_is_top(&other->node))
        return ir_is_top(&one->node) && ir_is_top(&other->node) && one->node.axis == other->node.axis &&
               one->node.k == other->node.k && one->node.arguments[0] == other->node.arguments[0];
    return one->height == other->height && one->node.axis == other->node.axis &&
           shapes_equal(&one->domain, &other->domain);
}

static void add_member(struct group *group, int id) {
    if (group_find(group, id) < 0)
        group->values[group->count++] = id;
}

bool group_lowest(const struct splitter *splitter, const struct value_set *set, struct group *group) {
    const struct value *values = splitter->values, *lowest = NULL;
    for (int id = 0; id < splitter->value_count; id++)
        if (set->has[id] && is_pending(&values[id]) && (!lowest || values[id].height < lowest->height))
            lowest = &values[id];
    *group = (struct group){0};
    for (int id = 0; lowest && id < splitter->value_count && group->count + 2 <= MOST_IN_GROUP; id++) {
        if (!set->has[id] || !is_pending(&values[id]) || !go_together(lowest, &values[id]))
            continue;
        if (ir_gives_index(&values[id].node))
            add_member(group, values[id].partner);
        add_member(group, id);
    }
    return lowest;
}

void group_give_places(struct splitter *splitter, struct group *group, const struct value_set *set) {
    for (int i = 0; i < group->count; i++) {
        const struct value *value = &splitter->values[group->values[i]];
        if (set->has[group->values[i]] && is_pending(value))
            group->to[i] =
                value->output ? value->output : temporary(splitter, value->node.type, &value->shape);
    }
}

void group_note_known(struct splitter *splitter, const struct group *group) {
    for (int i = 0; i < group->count; i++)
        if (group->to[i])
            splitter->values[group->values[i]].known = group->to[i];
}
