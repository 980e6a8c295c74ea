/* Softmax and the norms: operators that scale each element by what its row holds. */
#include "client/onnx/operators/family.h"

#define CENTRED "c = #0 - row_mean(#0); "
#define LAYER_NORM CENTRED "y = c * rsqrt(row_mean(c*c) + $3) * $1"
#define RMS_NORM "y = #0 * rsqrt(row_mean(#0 * #0) + $3) * $1"

/* The greatest term, which is 1, stays out of the sum, so that a probability near 1 keeps its digits. */
#define LOG_SOFTMAX \
    "c = #0 - row_max(#0); y = c - log1p(row_sum(c == 0 ? 0 : exp(c)) + (row_sum(c == 0 ? c + 1 : 0) - 1))"

static struct value along(struct builder *builder, const char *program, struct value x, unsigned axes) {
    struct value rows = as_rows(builder, x, axes);
    return from_rows(computed(builder, program, rows, &rows), x, axes);
}

static jm_status softmax(struct builder *builder, const struct value *in, struct value *out) {
    bool is_flattened = builder->node->version < 13;
    int axis;
    if (!axis_attribute(builder, is_flattened ? 1 : -1, in->rank, &axis))
        *out = along(builder, builder->node->operation->program, *in,
                     is_flattened ? axes_from(axis, in->rank) : 1U << axis);
    return builder->status;
}

static jm_status lp_norm(struct builder *builder, const struct value *in, struct value *out) {
    const char *program = attribute_integer(builder->node, "p", 2) == 1
                              ? "n = row_sum(abs(#0)); y = n == 0 ? 0 : #0 / n"
                              : "n = sqrt(row_sum(#0 * #0)); y = n == 0 ? 0 : #0 / n";
    int axis;
    if (!axis_attribute(builder, -1, in->rank, &axis))
        *out = along(builder, program, *in, 1U << axis);
    return builder->status;
}

static const char *lp_objection(const struct node *node) {
    int64_t p = attribute_integer(node, "p", 2);
    return p == 1 || p == 2 ? NULL : "p is neither 1 nor 2";
}

static jm_status fit(struct builder *builder, struct value *parameter, struct value x) {
    return broadcast_to(parameter, x)
               ? JM_OK
               : REFUSE("%s does not broadcast to %s", SHAPE_OF(*parameter), SHAPE_OF(x));
}

/* `in` has x, a scale and perhaps a bias. The outputs after the first are each row's mean and inverse spread.
 */
static jm_status normalize(struct builder *builder, const char *program, const struct value *in, int axis,
                           struct value *out) {
    unsigned axes = axes_from(axis, in->rank);
    struct value rows[4] = {in[0], in[1], in[2], attribute_value(builder->node, "epsilon")}, each_row = *in;
    for (int i = 0; i < 3; i++)
        if (rows[i].origin && !fit(builder, &rows[i], *in))
            rows[i] = as_rows(builder, rows[i], axes);
    if (builder->status)
        return builder->status;
    char with_bias[sizeof LAYER_NORM " + $2"];
    stpcpy(stpcpy(with_bias, program), in[2].origin ? " + $2" : "");
    out[0] = from_rows(computed(builder, with_bias, dense_like(*rows, out->type), rows), *in, axes);
    while (axis < in->rank)
        each_row.sizes[axis++] = 1;
    for (int i = 1; i <= 2; i++) {
        if (!out[i].type)
            continue;
        out[i] = computed(builder, i == 1 ? "y = row_mean(#0)" : CENTRED "y = rsqrt(row_mean(c*c) + $3)",
                          column_like(*rows, out[i].type), rows);
        view_as(&out[i], each_row);
    }
    return builder->status;
}

static jm_status layer_norm(struct builder *builder, const struct value *in, struct value *out) {
    int axis;
    if (axis_attribute(builder, -1, in->rank, &axis))
        return builder->status;
    return normalize(builder, builder->node->operation->program, in, axis, out);
}

/* The sums are in f32 at least, which is what the usual stash_type asks. */
static const char *stash_objection(const struct node *node) {
    enum { ONNX_FLOAT = 1 };
    return attribute_integer(node, "stash_type", ONNX_FLOAT) == ONNX_FLOAT ? NULL : "stash_type is not f32";
}

static const char *statistics_objection(const struct node *node) {
    if (has_output(node, 1) || has_output(node, 2) || attribute_integer(node, "training_mode", 0))
        return "it gives out its statistics";
    return stash_objection(node);
}

/* Its inputs are x, what is added to that, a scale, a bias, and one more to add. */
static jm_status skip_layer_norm(struct builder *builder, const struct value *in, struct value *out) {
    struct value sum = {.type = in->type};
    if (!in->rank)
        return REFUSE("its input has no axes");
    if (apply_to_each(builder, in[4].origin ? "y = $0 + $1 + $2" : "y = $0 + $1", NULL,
                      VALUES(in[0], in[1], in[4]), 3, &sum))
        return builder->status;
    out[3] = sum;
    return normalize(builder, LAYER_NORM, VALUES(sum, in[2], in[3]), sum.rank - 1, out);
}

/* Lines up with the channels of the first input the `count` vectors that follow it. */
static jm_status by_channel(struct builder *builder, const struct value *in, int count,
                            struct value *lined_up) {
    lined_up[0] = in[0];
    for (int i = 1; i <= count; i++) {
        if (in[i].rank != 1 || in[i].sizes[0] != (in->rank < 2 ? 1 : in->sizes[1]))
            return REFUSE("%s is not one value for each channel of %s", SHAPE_OF(in[i]), SHAPE_OF(*in));
        for (lined_up[i] = in[i]; lined_up[i].rank < in->rank - 1;)
            lined_up[i] = with_axis(lined_up[i], 1);
    }
    return JM_OK;
}

static jm_status instance_norm(struct builder *builder, const struct value *in, struct value *out) {
    struct value inputs[3];
    if (in->rank < 3)
        return REFUSE("%s has no axes after its channels", SHAPE_OF(*in));
    return by_channel(builder, in, 2, inputs) ? builder->status
                                              : normalize(builder, LAYER_NORM, inputs, 2, out);
}

static jm_status batch_norm(struct builder *builder, const struct value *in, struct value *out) {
    struct value inputs[6] = {[5] = attribute_value(builder->node, "epsilon")};
    if (by_channel(builder, in, 4, inputs))
        return builder->status;
    return apply_to_each(builder, "y = ($0 - $3) * rsqrt($4 + $5) * $1 + $2", NULL, inputs, 6, out);
}

const struct operation norm_operations[] = {
    {"Softmax", softmax, REALS, "axis", .program = SOFTMAX_PROGRAM},
    {"LogSoftmax", softmax, REALS, "axis", .program = LOG_SOFTMAX},
    {"LpNormalization", lp_norm, REALS, "axis p", .objection = lp_objection},
    {"LayerNormalization", layer_norm, REALS, "axis epsilon stash_type", LAYER_NORM,
     .objection = stash_objection},
    {"RMSNormalization", layer_norm, REALS, "axis epsilon stash_type", RMS_NORM,
     .objection = stash_objection},
    {"SimplifiedLayerNormalization", layer_norm, REALS, "axis epsilon stash_type", RMS_NORM,
     .objection = statistics_objection},
    {"com.microsoft.SkipLayerNormalization", skip_layer_norm, REALS, "epsilon",
     .objection = statistics_objection},
    {"InstanceNormalization", instance_norm, REALS, .attributes = "epsilon"},
    {"BatchNormalization", batch_norm, REALS, "epsilon momentum training_mode",
     .objection = statistics_objection},
    {0}};
