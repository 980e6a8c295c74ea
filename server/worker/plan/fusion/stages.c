/* Takes a graph through the stages, and owns their memory. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/plan/fusion/fuser.h"

enum { CHUNK_BYTES = 60 << 10 };

struct chunk {
    struct chunk *earlier;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

void *fuser_allocate(struct fuser *fuser, size_t count, size_t size) {
    size_t bytes = round_up((int64_t)(count * size), alignof(max_align_t));
    struct chunk *chunk = fuser->chunk;
    if (!chunk || chunk->size - chunk->used < bytes) {
        if (!(chunk = malloc(sizeof *chunk + MAX(bytes, CHUNK_BYTES)))) {
            fuser->status = FAIL_NO_MEMORY(fuser->failure);
            return NULL;
        }
        *chunk = (struct chunk){fuser->chunk, 0, MAX(bytes, CHUNK_BYTES)};
        fuser->chunk = chunk;
    }
    chunk->used += bytes;
    return memset(chunk->bytes + chunk->used - bytes, 0, bytes);
}

struct storage *value_new(struct fuser *fuser) {
    struct storage *value = fuser_allocate(fuser, 1, sizeof *value);
    if (!value)
        return NULL;
    *value = (struct storage){TEMPORARY, fuser->values, .next_write = NEVER, .next_use = NEVER};
    return fuser->values = value;
}

static void write_programs(struct fuser *fuser) {
    for (int i = 0; i < fuser->outline->job_count && !fuser->status; i++)
        if (!fuser->jobs[i].is_gone)
            unit_write_program(fuser, &fuser->jobs[i]);
}

/* At one position: fills and uploads, which have no job, then an attention, then the job's own unit. */
static int compare_units(const void *one, const void *other) {
    const struct unit *x = *(struct unit *const *)one, *y = *(struct unit *const *)other;
    if (x->position != y->position)
        return x->position - y->position;
    return x->comes_early != y->comes_early ? y->comes_early - x->comes_early : x->job_count - y->job_count;
}

static void list_steps(struct fuser *fuser) {
    size_t most = fuser->outline->job_count;
    for (const struct unit *unit = fuser->added; unit; unit = unit->next)
        most++;
    if (!(fuser->steps = fuser_allocate(fuser, most, sizeof *fuser->steps)))
        return;
    for (struct unit *unit = fuser->added; unit; unit = unit->next)
        if (!unit->is_gone)
            fuser->steps[fuser->step_count++] = unit;
    for (struct unit *unit = fuser->jobs; unit < fuser->jobs + fuser->outline->job_count; unit++)
        if (!unit->is_gone)
            fuser->steps[fuser->step_count++] = unit;
    qsort(fuser->steps, fuser->step_count, sizeof *fuser->steps, compare_units);
}

static void make_steps(struct fuser *fuser, struct graph_steps *steps) {
    stack_find(fuser, &steps->layout);
    layout_find(fuser, &steps->layout);
    steps->list = calloc(fuser->step_count + 1, sizeof *steps->list);
    if (!steps->list)
        fuser->status = FAIL_NO_MEMORY(fuser->failure);
    for (; steps->count < fuser->step_count && !fuser->status; steps->count++)
        unit_make_step(fuser, fuser->steps[steps->count], &steps->layout, &steps->list[steps->count]);
    if (!fuser->status)
        structure_find(fuser, steps);
}

static void fuser_free(struct fuser *fuser) {
    for (int i = 0; fuser->jobs && i < fuser->outline->job_count; i++)
        free(fuser->jobs[i].own_program);
    patterns_free(fuser);
    for (struct unit *unit = fuser->added; unit; unit = unit->next)
        free(unit->own_program);
    for (struct chunk *chunk = fuser->chunk, *earlier; chunk; chunk = earlier) {
        earlier = chunk->earlier;
        free(chunk);
    }
    free(fuser);
}

static const struct stage {
    void (*run)(struct fuser *fuser);
    bool fuses;
} stages[] = {{jobs_read, false},          {values_find, false}, {values_trace, false},
              {copies_read_through, true}, {units_group, true},  {write_programs, false},
              {attention_find, true},      {list_steps, false}};

jm_status graph_steps_make(struct kernel_table *table, const struct outline *outline, bool fuses,
                           struct graph_steps *steps, struct failure *failure) {
    *steps = (struct graph_steps){0};
    struct fuser *fuser = malloc(sizeof *fuser);
    if (!fuser)
        return FAIL_NO_MEMORY(failure);
    memset(fuser, 0, offsetof(struct fuser, builder));
    fuser->table = table;
    fuser->outline = outline;
    fuser->failure = failure;
    for (size_t i = 0; i < sizeof stages / sizeof *stages && !fuser->status; i++)
        if (fuses || !stages[i].fuses)
            stages[i].run(fuser);
    if (!fuser->status)
        make_steps(fuser, steps);
    jm_status status = fuser->status;
    fuser_free(fuser);
    return status;
}
