#include "client/lib/plan_cache.h"

#include <stdlib.h>
#include <string.h>

struct plan_cache {
    uint32_t count;
    struct cached_plan *by_id[MAX_PLANS];
    struct cached_plan *buckets[MAX_PLANS];
};

static void add_word(struct plan_key *key, uint64_t word) {
    key->words[key->length++] = word;
    key->hash = ((key->hash << 23 | key->hash >> 41) ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

/* The last word is the one that is not full, so no two texts run together. */
static void add_text(struct plan_key *key, const char *text) {
    for (;;) {
        uint64_t word = 0;
        int count = 0;
        for (; count < 8 && *text; count++)
            word = word << 8 | (unsigned char)*text++;
        add_word(key, word);
        if (count < 8)
            return;
    }
}

static void add_operand(struct plan_key *key, const jm_operand *operand) {
    const jm_tensor *tensor = &operand->tensor;
    uint64_t alignment = alignment_class(tensor->offset, type_size(tensor->type));
    add_text(key, operand->name);
    add_word(key, (uint64_t)tensor->packing << 32 | alignment << 24 | tensor->type << 16 | tensor->rank << 8 |
                      (tensor->buffer->device != NULL));
    for (uint32_t i = 0; i < tensor->rank; i++) {
        add_word(key, tensor->sizes[i]);
        add_word(key, tensor->strides[i]);
    }
}

void plan_key_make(const jm_job *job, struct plan_key *key) {
    key->hash = key->length = 0;
    add_word(key, (uint64_t)job->kind << 32 | (uint32_t)job->precision);
    add_word(key, (uint64_t)job->tile_m << 32 | job->tile_n);
    add_word(key, (uint64_t)job->tile_k << 32 | job->operand_count << 16 | job->scalar_count << 8 |
                      !job->program << 3 | !job->kernel << 2 | !job->conjugate_a << 1 | !job->conjugate_b);
    if (job->program)
        add_text(key, job->program);
    if (job->kernel)
        add_text(key, job->kernel);
    for (size_t i = 0; i < job->operand_count; i++)
        add_operand(key, &job->operands[i]);
    for (size_t i = 0; i < job->scalar_count; i++) {
        const jm_number *value = &job->scalars[i].value;
        add_text(key, job->scalars[i].name);
        add_word(key, number_class_of(value) << 1 | (!job->program && number_is_zero(value)));
    }
}

static size_t bucket_of(uint64_t hash) {
    return (hash >> 48) % MAX_PLANS;
}

struct cached_plan *plan_cache_find(const struct plan_cache *cache, const struct plan_key *key) {
    struct cached_plan *plan = cache ? cache->buckets[bucket_of(key->hash)] : NULL;
    while (plan && (plan->hash != key->hash || plan->key_length != key->length ||
                    memcmp(plan->key, key->words, key->length * sizeof *key->words) != 0))
        plan = plan->next;
    return plan;
}

/* A full cache evicts at random: under a cycle of more jobs than fit, oldest-first would never hit. */
static uint32_t next_id(const struct plan_cache *cache) {
    return cache->count < MAX_PLANS ? cache->count
                                    : (now_ns() * UINT64_C(0x9e3779b97f4a7c15) >> 48) % MAX_PLANS;
}

struct cached_plan *plan_cache_draft(struct plan_cache **cache, const jm_job *job, const struct plan_key *key,
                                     const struct cached_plan *replaced) {
    if (!*cache && !(*cache = calloc(1, sizeof **cache)))
        return NULL;
    size_t key_bytes = key->length * sizeof *key->words;
    struct cached_plan *plan = malloc(sizeof *plan + job->operand_count * sizeof *plan->operands + key_bytes);
    if (!plan)
        return NULL;
    *plan = (struct cached_plan){.references = 1,
                                 .id = replaced ? replaced->id : next_id(*cache),
                                 .hash = key->hash,
                                 .key_length = key->length};
    plan->key = memcpy(plan->operands + job->operand_count, key->words, key_bytes);
    for (size_t i = 0; i < job->operand_count; i++) {
        const jm_tensor *tensor = &job->operands[i].tensor;
        plan->operands[i] =
            (struct placement){.identity = tensor->buffer->identity, .offset = tensor->offset};
    }
    return plan;
}

void plan_cache_add(struct plan_cache *cache, struct cached_plan *plan, const jm_job *job) {
    for (size_t i = 0; i < job->operand_count; i++) {
        const jm_tensor *tensor = &job->operands[i].tensor;
        extent_of(tensor->type, tensor->packing, tensor->rank, tensor->sizes, tensor->strides,
                  &plan->operands[i].extent);
    }
    struct cached_plan *evicted = cache->by_id[plan->id];
    if (evicted) {
        struct cached_plan **place = &cache->buckets[bucket_of(evicted->hash)];
        while (*place != evicted)
            place = &(*place)->next;
        *place = evicted->next;
        cached_plan_release(evicted);
    } else {
        cache->count++;
    }
    plan->next = cache->buckets[bucket_of(plan->hash)];
    cache->buckets[bucket_of(plan->hash)] = cache->by_id[plan->id] = plan;
}

/* Whether two views overlap depends only on the distance between them. */
static bool is_safe_pair(const struct placement *one, const jm_tensor *one_now, const struct placement *other,
                         const jm_tensor *other_now) {
    return one_now->buffer->identity != other_now->buffer->identity ||
           !extents_meet(one->extent, one_now->offset, other->extent, other_now->offset) ||
           (one->identity == other->identity &&
            one->offset - other->offset == one_now->offset - other_now->offset);
}

bool plan_surely_accepts(const struct cached_plan *plan, const jm_job *job) {
    for (size_t i = 0; i < job->operand_count; i++) {
        const jm_tensor *tensor = &job->operands[i].tensor;
        if (!extent_fits(plan->operands[i].extent, tensor->offset, tensor->buffer->size))
            return false;
        if (!(plan->written >> i & 1))
            continue;
        if (tensor->buffer->read_only)
            return false;
        for (size_t j = 0; j < job->operand_count; j++)
            if (!is_safe_pair(&plan->operands[i], tensor, &plan->operands[j], &job->operands[j].tensor))
                return false;
    }
    return plan->is_usable;
}

void cached_plan_release(struct cached_plan *plan) {
    if (plan && --plan->references == 0)
        free(plan);
}

void plan_cache_free(struct plan_cache *cache) {
    for (uint32_t id = 0; cache && id < cache->count; id++)
        cached_plan_release(cache->by_id[id]);
    free(cache);
}
