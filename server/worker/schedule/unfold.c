#include "server/worker/schedule/unfold.h"

#include <stdlib.h>
#include <string.h>

/* The run that asked may have been cancelled meanwhile. One behind it then asks for itself. */
static void on_arena(struct arena *arena, const struct failure *failure) {
    struct run_queue *queue = OWNER(arena, struct run_queue, arena);
    if (failure && queue->next && queue->next->uses_arena)
        run_fail(queue->next->run, failure->code, failure->text);
    queue->runs->has_room = true;
    run_queue_release(queue);
}

static jm_status begin(struct run_queue *queue, struct buffers *buffers, struct failure *failure) {
    struct run_step *whole = queue->next;
    struct arena *arena = &queue->arena;
    if (arena->wanted)
        return JM_PENDING;
    arena->users += !whole->uses_arena;
    whole->uses_arena = true;
    arena->on_made = on_arena;
    struct unfolding *unfolding = whole->run->unfolding;
    jm_status status =
        arena_provide(arena, unfolding ? unfolding->arena_bytes : whole->step->passes->arena_bytes, buffers,
                      queue->client, failure);
    if (unfolding && !status)
        unfolding->begin(unfolding, arena->buffers);
    queue->references += status == JM_PENDING;
    queue->cursor = (struct pass_cursor){0};
    whole->run->started = queue->runs->now;
    return status;
}

static void list_part(struct run_queue *queue, struct run_step *step) {
    struct run_step *whole = queue->next;
    step->run = whole->run;
    step->whole = whole;
    step->passes_before = whole->task.slices_started++;
    list_insert_after(whole->link.previous, &step->link);
    queue->next = step;
}

static jm_status list_graph_step(struct run_queue *queue, struct failure *failure) {
    struct unfolding *unfolding = queue->next->run->unfolding;
    struct run_step *step;
    if (unfolding->next(unfolding, &step, failure))
        return failure->code;
    queue->next->is_exhausted = !step || !unfolding->may_have_more;
    if (step)
        list_part(queue, step);
    else
        run_queue_note_change(queue);
    return JM_OK;
}

static jm_status list_pass(struct run_queue *queue, struct failure *failure) {
    struct run_step *whole = queue->next, *step = malloc(sizeof *step);
    if (!step)
        return FAIL_NO_MEMORY(failure);
    memset(step, 0, offsetof(struct run_step, task.memory));
    struct memory *arenas[ARENAS];
    for (int i = 0; i < ARENAS; i++)
        arenas[i] = queue->arena.buffers[i] ? &queue->arena.buffers[i]->memory : NULL;
    const struct passes *passes = whole->step->passes;
    step->step = &passes_next(passes, &queue->cursor, &whole->task, arenas, &step->task)->step;
    for (int slot = step->task.problem->operand_count; slot--;) /* a later run may replace the arena */
        OWNER(step->task.memory[slot], struct buffer, memory)->references++;
    list_part(queue, step);
    whole->is_exhausted = queue->cursor.next == passes->count;
    return JM_OK;
}

bool run_queue_unfold(struct run_queue *queue, struct buffers *buffers) {
    struct failure failure;
    jm_status status = queue->next->task.slices_started ? JM_OK : begin(queue, buffers, &failure);
    if (status == JM_PENDING)
        return false;
    if (status || (queue->next->run->unfolding ? list_graph_step : list_pass)(queue, &failure))
        run_fail(queue->next->run, failure.code, failure.text);
    return true;
}

float run_step_progress(const struct run_step *step) {
    if (step->run->unfolding)
        return step->run->unfolding->progress;
    if (!step->whole)
        return step->task.progress;
    return (float)(((double)step->passes_before + step->task.progress) /
                   step->whole->step->passes->steps_run);
}
