#include "client/onnx/provider.h"

#include <limits.h>
#include <stdio.h>

#include "client/onnx/claim.h"
#include "client/onnx/part.h"
#include "client/onnx/read.h"

struct provider {
    OrtEp callbacks;
    const OrtLogger *logger;
    char report[PATH_MAX];
    struct engine engine;
};

static const char *get_name(const OrtEp *callbacks) {
    (void)callbacks;
    return PROVIDER_NAME;
}

/* A node that jm has taken comes back as a fused one, if ONNX Runtime asks again after inlining functions. */
static bool is_left(const struct node *node, const struct claim *claim) {
    return *claim->reason && strncmp(node->kind, PROVIDER_NAME ".", sizeof PROVIDER_NAME) != 0;
}

/* Each record is four texts that end in NUL: "main" or "body", the node, its operator, and the reason. One
 * with no node outdates the earlier ones of the main graph. */
static OrtStatus *report(const struct provider *provider, const OrtGraph *graph, const struct model *model,
                         const struct claim *claims) {
    const OrtNode *parent = NULL;
    OrtStatus *error = ort->Graph_GetParentNode(graph, &parent);
    FILE *file = *provider->report ? fopen(provider->report, "ae") : NULL;
    if (file && !parent)
        fprintf(file, "main%c%c%c%c", 0, 0, 0, 0);
    for (size_t i = 0; i < model->node_count; i++) {
        const struct node *node = &model->nodes[i];
        if (!is_left(node, &claims[i]))
            continue;
        log_to(provider->logger, ORT_LOGGING_LEVEL_INFO, "the %s node '%s' is left to the CPU: %s",
               node->kind, node->name, claims[i].reason);
        if (file)
            fprintf(file, "%s%c%s%c%s%c%s%c", parent ? "body" : "main", 0, node->name, 0, node->kind, 0,
                    claims[i].reason, 0);
    }
    if (*provider->report && (!file || fclose(file)))
        log_to(provider->logger, ORT_LOGGING_LEVEL_WARNING, "cannot write the report %s: %m",
               provider->report);
    return error;
}

static OrtStatus *claim_parts(const struct provider *provider, const OrtGraph *graph, struct model *model,
                              const OrtNode **nodes, OrtEpGraphSupportInfo *support) {
    struct claim *claims = arena_take(&model->arena, model->node_count * sizeof *claims);
    const OrtNode **members = arena_take(&model->arena, model->node_count * sizeof *members);
    if (!claims || !members)
        return out_of_memory();
    size_t part_count = claim_nodes(model, claims);
    OrtStatus *error = report(provider, graph, model, claims);
    OrtNodeFusionOptions options = {API_VERSION, .drop_constant_initializers = true};
    for (size_t part = 0; part < part_count; part++) {
        size_t count = 0;
        for (size_t i = 0; i < model->node_count; i++)
            if (claims[i].part == part && !*claims[i].reason)
                members[count++] = nodes[i];
        if (count)
            ASK(error, GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, members, count, &options));
    }
    return error;
}

static OrtStatus *get_capability(OrtEp *callbacks, const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
    struct model model = {0};
    const OrtNode **nodes;
    OrtStatus *error = read_nodes(graph, &model, &nodes);
    if (!error)
        error = claim_parts((struct provider *)callbacks, graph, &model, nodes, support);
    arena_free(&model.arena);
    return error;
}

static void release_parts(OrtEp *callbacks, OrtNodeComputeInfo **parts, size_t count) {
    (void)callbacks;
    for (size_t i = 0; i < count; i++) {
        part_release(parts[i]);
        parts[i] = NULL;
    }
}

static OrtStatus *compile(OrtEp *callbacks, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **parts, OrtNode **context_nodes) {
    (void)context_nodes;
    struct provider *provider = (struct provider *)callbacks;
    OrtStatus *error = NULL;
    size_t made = 0;
    for (; !error && made < count; made++) {
        parts[made] = NULL;
        error = part_compile(&provider->engine, provider->logger, graphs[made], fused[made], &parts[made]);
    }
    struct failure failure;
    if (error || (error = to_ort(weights_save(&provider->engine.weights, &failure), &failure)))
        release_parts(callbacks, parts, made);
    return error;
}

/* ONNX Runtime files a provider's options under its name in lower case. `text` comes with the default. */
static void read_option(const OrtSessionOptions *options, const char *name, char *text, size_t size,
                        OrtStatus **error) {
    char key[64];
    int is_given = false;
    snprintf(key, sizeof key, "ep.jmexecutionprovider.%s", name);
    ASK(*error, HasSessionConfigEntry(options, key, &is_given));
    if (is_given)
        ASK(*error, GetSessionConfigEntry(options, key, text, &size));
}

static jm_status set_precision(struct engine *engine, const char *name, struct failure *failure) {
    engine->multiplies_in_bf16 = strcmp(name, "bf16") == 0;
    for (engine->precision = JM_PRECISION_SPLIT; engine->precision; engine->precision--)
        if (strcmp(name, precision_name(engine->precision)) == 0)
            return JM_OK;
    return engine->multiplies_in_bf16 || strcmp(name, "full") == 0
               ? JM_OK
               : INVALID("precision is full, split, tf32 or bf16, not '%s'", name);
}

OrtStatus *provider_create(const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **created) {
    struct provider *provider = malloc(sizeof *provider);
    if (!provider)
        return out_of_memory();
    *provider = (struct provider){.callbacks = {.ort_version_supported = API_VERSION,
                                                .GetName = get_name,
                                                .GetCapability = get_capability,
                                                .Compile = compile,
                                                .ReleaseNodeComputeInfos = release_parts},
                                  .logger = logger,
                                  .engine.device = "auto"};
    char precision[64] = "full";
    OrtStatus *error = NULL;
    read_option(options, "device", provider->engine.device, sizeof provider->engine.device, &error);
    read_option(options, "precision", precision, sizeof precision, &error);
    read_option(options, "report", provider->report, sizeof provider->report, &error);
    struct failure failure;
    if (error || (error = to_ort(set_precision(&provider->engine, precision, &failure), &failure)))
        free(provider);
    else
        *created = &provider->callbacks;
    return error;
}

void provider_release(OrtEp *callbacks) {
    engine_free(&((struct provider *)callbacks)->engine);
    free(callbacks);
}
