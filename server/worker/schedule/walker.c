#include "server/worker/schedule/walker.h"

void walker_bytes(const struct walker *walker, uint64_t bytes[ARENAS]) {
    const struct definition *definition = walker->graph->definition;
    bytes[DEVICE_ARENA] = definition->plan->layout.own_bytes + definition->signature.staged_bytes +
                          definition->pass_bytes[DEVICE_ARENA];
    bytes[HOST_ARENA] = definition->pass_bytes[HOST_ARENA];
}

void walker_begin(struct walker *walker, struct memory *const arenas[ARENAS], uint64_t offsets[ARENAS]) {
    struct graph *graph = walker->graph;
    const struct signature *signature = &graph->definition->signature;
    struct location own = {arenas[DEVICE_ARENA], offsets[DEVICE_ARENA]};
    uint64_t staging = own.offset + walker_plan(walker)->layout.own_bytes, bytes[ARENAS];
    for (int i = 0; i < signature->argument_count; i++)
        graph->sources[i] = signature->uses[i].is_staged
                                ? (struct location){own.memory, staging + signature->uses[i].offset}
                                : walker->arguments[i];
    walker->frame = (struct frame){.sources = graph->sources, .own = own};
    walker->room = (struct pass_room){{own.memory, arenas[HOST_ARENA]},
                                      .offsets = {staging + signature->staged_bytes, offsets[HOST_ARENA]}};
    walker_bytes(walker, bytes);
    for (int i = 0; i < ARENAS; i++)
        offsets[i] += bytes[i];
    graph->timed_ticket = walker->run->ticket;
    memset(graph->step_ns, 0, walker_plan(walker)->step_count * sizeof *graph->step_ns);
}

const jm_number *walker_scalar(const struct walker *walker, int step_index, int scalar) {
    int replacement = walker->graph->definition->replacements[step_index][scalar];
    return replacement ? &walker->scalars[replacement - 1]
                       : &walker_plan(walker)->steps[step_index].places->scalars[scalar].value;
}

struct piece piece_due(const struct step *step, const struct pass_cursor *cursor) {
    const struct pass *pass = step->passes ? step->passes->list[cursor->next] : NULL;
    return pass ? (struct piece){&pass->step, &pass->problem}
                : (struct piece){step, &step->description->problem};
}

static void bind_whole(const struct walker *walker, const struct step *step, int index,
                       const struct frame *frame, struct task *task) {
    const struct description *description = step->description;
    step_bind(step, frame, task);
    for (int i = 0; i < description->scalar_count; i++)
        if (description->scalars[i].slot != UNUSED_SLOT)
            task->arguments.scalars[description->scalars[i].slot] = *walker_scalar(walker, index, i);
}

bool walker_bind(const struct walker *walker, const struct step *step, int index, const struct frame *frame,
                 struct pass_room *room, struct task *task) {
    if (!step->passes) {
        bind_whole(walker, step, index, frame, task);
        return false;
    }
    struct task whole;
    bind_whole(walker, step, index, frame, &whole);
    const struct pass *pass = passes_next(step->passes, &room->cursor, &whole, room->arenas, task);
    for (int slot = 0; slot < pass->problem.operand_count; slot++)
        if (pass->operands[slot].source >= FIRST_ARENA)
            task->arguments.data[slot] += room->offsets[pass->operands[slot].source - FIRST_ARENA];
    if (room->cursor.next < step->passes->count)
        return true;
    room->cursor.next = 0;
    return false;
}

/* Rows at a location. */
struct side {
    struct location location;
    int64_t stride;
};

static struct copy copy_between(const struct walker *walker, struct side outer, struct side inner,
                                bool is_outward, int64_t rows, int64_t row_bytes) {
    struct side to = is_outward ? outer : inner, from = is_outward ? inner : outer;
    bool is_dense = to.stride == row_bytes && from.stride == row_bytes;
    to.location.memory->version = buffers_next_version(walker_plan(walker)->planner->buffers);
    return (struct copy){to.location.memory->address + to.location.offset,
                         from.location.memory->address + from.location.offset,
                         is_dense ? 1 : rows,
                         is_dense ? rows * row_bytes : row_bytes,
                         to.stride,
                         from.stride,
                         .to_host = !to.location.memory->on_device,
                         .from_host = !from.location.memory->on_device,
                         .target = to.location.memory};
}

struct copy *walker_list_staging(const struct walker *walker, bool is_outward, struct copy *end) {
    const struct signature *signature = &walker->graph->definition->signature;
    for (int i = 0; i < signature->argument_count && signature->staged_bytes; i++) {
        const struct outer_source *use = &signature->uses[i];
        if (use->is_staged && (is_outward ? use->is_written : use->is_read))
            *end++ = copy_between(walker, (struct side){walker->arguments[i], 0},
                                  (struct side){walker->frame.sources[i], 0}, is_outward, 1,
                                  (int64_t)signature->sources[i].size);
    }
    return end;
}

struct copy *walker_list_rows(const struct walker *walker, int step_index, bool is_outward,
                              struct copy *end) {
    const struct plan *plan = walker_plan(walker);
    const struct step *step = &plan->steps[step_index];
    const struct description *description = step->description;
    for (int i = 0; i < description->operand_count; i++) {
        const struct operand_place *place = &step->places->operands[i];
        const struct operand_rule *rule = &description->operands[i];
        if (place->source == TEMPORARY || !place->pitch || rule->slot == UNUSED_SLOT ||
            !(is_outward ? rule->written : slot_is_read(&description->problem, rule->slot)))
            continue;
        *end++ = copy_between(walker, (struct side){place_find(place, &walker->frame), place->row_stride},
                              (struct side){place_in_stack(place, &walker->frame), (int64_t)place->pitch},
                              is_outward, plan->layout.rows, (int64_t)place->row_bytes);
    }
    return end;
}
