/* A model repeats its layers, so most of its jobs can share an earlier one's description. Only where their
 * operands lie is then left to check. */
#include <string.h>

#include "proto/hash.h"
#include "server/worker/plan/fusion/fuser.h"

enum { LONGEST_SEARCH = 8 }; /* in a bucket, whatever the jobs were made to hash to */

static bool texts_equal(const char *one, const char *other) {
    return one && other ? strcmp(one, other) == 0 : one == other;
}

static bool numbers_equal(const int64_t *one, const int64_t *other, size_t count) {
    return !count || memcmp(one, other, count * sizeof *one) == 0;
}

static bool operands_match(const Jm__Operand *one, const Jm__Operand *other) {
    return one->has_type == other->has_type && one->type == other->type && one->packing == other->packing &&
           one->n_sizes == other->n_sizes && one->n_strides == other->n_strides &&
           numbers_equal(one->sizes, other->sizes, one->n_sizes) &&
           numbers_equal(one->strides, other->strides, one->n_strides) && texts_equal(one->name, other->name);
}

static bool matches(const struct pattern *pattern, const Jm__Job *job, const struct binding *binding) {
    const Jm__Job *first = pattern->job;
    if (job->kind != first->kind || job->n_operands != first->n_operands ||
        job->n_scalars != first->n_scalars || job->precision != first->precision ||
        job->conjugate_a != first->conjugate_a || job->conjugate_b != first->conjugate_b || job->n_tile ||
        first->n_tile || !texts_equal(job->kernel, first->kernel) ||
        !texts_equal(job->program, first->program))
        return false;
    for (size_t i = 0; i < job->n_operands; i++) {
        const struct operand_rule *rule = &pattern->description->operands[i];
        if (!operands_match(job->operands[i], first->operands[i]) || !binding->memory[i] ||
            binding->memory[i]->on_device != rule->on_device ||
            alignment_class(binding->offsets[i], rule->element_size) != rule->alignment)
            return false;
    }
    for (size_t i = 0; i < job->n_scalars; i++) {
        const struct scalar_rule *rule = &pattern->description->scalars[i];
        if (!texts_equal(job->scalars[i]->name, first->scalars[i]->name) ||
            number_class_of(&binding->scalars[i]) != rule->class ||
            number_is_zero(&binding->scalars[i]) != rule->is_zero)
            return false;
    }
    return true;
}

static struct pattern **bucket_of(struct fuser *fuser, const Jm__Job *job) {
    uint64_t hash = hash_text(0, job->program ? job->program : "");
    for (size_t i = 0; i < job->n_operands; i++)
        if (job->operands[i]->n_sizes)
            hash = hash_bytes(hash, job->operands[i]->sizes, job->operands[i]->n_sizes * sizeof(int64_t));
    return &fuser->patterns[hash % PATTERN_BUCKETS];
}

static jm_status find_pattern(struct fuser *fuser, const Jm__Job *job, const struct binding *binding,
                              const struct pattern **found) {
    struct pattern **bucket = bucket_of(fuser, job), *pattern = *bucket;
    for (int tried = 0; pattern && tried < LONGEST_SEARCH; pattern = pattern->next, tried++)
        if (matches(*found = pattern, job, binding))
            return JM_OK;
    if (!(*found = pattern =
              fuser_allocate(fuser, 1, sizeof *pattern + job->n_operands * sizeof *pattern->views)))
        return JM_ERROR_NO_MEMORY;
    *pattern = (struct pattern){job, .next = *bucket};
    *bucket = pattern;
    return description_build_with_views(job, binding, pattern->views, &pattern->description, fuser->failure);
}

/* The memory stands in for the buffers to come. Validation does no more with an address than add to it. */
jm_status pattern_check(struct fuser *fuser, const Jm__Job *job, struct binding *binding,
                        const struct pattern **pattern) {
    struct memory memory[MAX_SLOTS];
    struct task trial;
    if (binding_read(job, binding, fuser->failure))
        return JM_ERROR_INVALID;
    for (size_t i = 0; i < job->n_operands; i++) {
        uint32_t index = binding->buffer_ids[i];
        binding->memory[i] = NULL;
        if (index >= (uint32_t)fuser->outline->source_count)
            continue;
        const struct source *source = &fuser->outline->sources[index];
        memory[i] = (struct memory){(char *)&trial, source->size, source->is_temporary || source->on_device,
                                    !source->is_temporary && source->read_only, .identity = index};
        binding->memory[i] = &memory[i];
    }
    jm_status status = find_pattern(fuser, job, binding, pattern);
    status = status ? status : description_bind((*pattern)->description, binding, &trial, fuser->failure);
    memset(binding->memory, 0, sizeof binding->memory);
    return status;
}

void patterns_free(struct fuser *fuser) {
    for (int i = 0; i < PATTERN_BUCKETS; i++)
        for (struct pattern *pattern = fuser->patterns[i]; pattern; pattern = pattern->next)
            description_free(pattern->description);
}
