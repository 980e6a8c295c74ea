#include "server/worker/schedule/walk.h"

#include <stdlib.h>

#include "server/worker/schedule/copies.h"
#include "server/worker/schedule/segments.h"

#define FOR_EACH_BIT(i, bits) \
    for (uint64_t rest = (bits), (i); rest && ((i) = __builtin_ctzll(rest), true); rest &= rest - 1)

enum { NO_STEP = -1 };

/* In listed steps, from the first. A GPU's burst ends at a pause, and runs while the next is being listed. */
enum { PAUSE_INTERVAL = 10, LAST_PAUSE = 21 };

struct walk_step {
    struct run_step step; /* first, since it is freed as one */
    int index;            /* in the plans */
    uint64_t walkers;
    union {
        struct segment segments[0];
        struct copy copies[0];
    };
};

static struct walk *walk_of(struct unfolding *unfolding) {
    return OWNER(unfolding, struct walk, unfolding);
}

static struct walker *first_of(const struct walk *walk, uint64_t walkers) {
    return walk->walkers[__builtin_ctzll(walkers)];
}

static void begin(struct unfolding *unfolding, struct buffer *const buffers[ARENAS]) {
    struct walk *walk = walk_of(unfolding);
    struct memory *arenas[ARENAS] = {0};
    for (int i = 0; i < ARENAS; i++)
        if ((walk->arenas[i] = buffers[i])) {
            buffers[i]->references++;
            arenas[i] = &buffers[i]->memory;
        }
    walk->stacked_room = (struct pass_room){{arenas[0], arenas[1]}, .offsets = {0}};
    uint64_t offsets[ARENAS] = {walk->shared_bytes[0], walk->shared_bytes[1]};
    int64_t rows = 0;
    FOR_EACH_BIT(i, walk->live) {
        walker_begin(walk->walkers[i], arenas, offsets);
        struct frame *frame = &walk->walkers[i]->frame;
        frame->stack = (struct location){arenas[DEVICE_ARENA], walk->stack_offset};
        frame->height = walk->height;
        frame->first_row = rows;
        rows += walker_plan(walk->walkers[i])->layout.rows;
    }
}

static struct walk_step *new_step(const struct walk *walk, int index, uint64_t walkers, size_t extra_bytes) {
    struct walk_step *made = malloc(sizeof *made + extra_bytes);
    if (!made)
        return NULL;
    memset(made, 0, offsetof(struct run_step, task.memory));
    made->index = index;
    made->walkers = walkers;
    if (walk->stacked && !(walkers & (walkers - 1)))
        made->step.blamed = first_of(walk, walkers)->run;
    return made;
}

static struct walk_step *new_piece(const struct walk *walk, struct piece piece, uint64_t walkers,
                                   size_t extra_bytes) {
    struct walk_step *made = new_step(walk, walk->step, walkers, extra_bytes);
    if (made) {
        made->step.step = piece.step;
        made->step.task.kernel = piece.step->kernel;
        made->step.task.problem = piece.problem;
    }
    return made;
}

/* Of the staged arguments, or else of the step's sources' rows. It leaves *listed alone if there are none. */
static bool list_copies(const struct walk *walk, int index, bool is_outward, struct walk_step **listed) {
    static struct copy copies[MOST_WALKERS * JM_MAX_ARGUMENTS]; /* the event loop's */
    struct copy *end = copies;
    FOR_EACH_BIT(i, walk->live) {
        end = index == NO_STEP ? walker_list_staging(walk->walkers[i], is_outward, end)
                               : walker_list_rows(walk->walkers[i], index, is_outward, end);
        if (end == copies && index != NO_STEP) /* their steps correspond */
            break;
    }
    size_t bytes = (end - copies) * sizeof *copies;
    if (!bytes || !(*listed = new_step(walk, index, walk->live, bytes)))
        return !bytes;
    struct run_step *step = &(*listed)->step;
    step->step = &copying_step;
    step->task.kernel = copying_step.kernel;
    step->task.copies = memcpy((*listed)->copies, copies, bytes);
    step->task.copy_count = (int)(end - copies);
    return true;
}

/* Whether they have the same scalars in the step, and the same operands apart from their rows. Those have the
 * same places in all plans of one structure, so the other's plan, which is seldom in the cache, is not read.
 */
static bool walkers_agree(const struct walker *one, const struct walker *other, int index) {
    const struct step *step = &walker_plan(one)->steps[index];
    for (int i = 0; i < step->description->operand_count; i++) {
        const struct operand_place *place = &step->places->operands[i];
        if (place->pitch)
            continue;
        struct location at = place_find(place, &one->frame), others_at = place_find(place, &other->frame);
        if (at.memory != others_at.memory || at.offset != others_at.offset)
            return false;
    }
    for (int i = 0; i < step->description->scalar_count; i++)
        if (!numbers_are_equal(walker_scalar(one, index, i), walker_scalar(other, index, i)))
            return false;
    return true;
}

static bool may_stack(const struct walk *walk) {
    if (!walk->stacked || !walk->stacks[walk->step] || !(walk->live & (walk->live - 1)))
        return false;
    FOR_EACH_BIT(i, walk->live & (walk->live - 1))
    if (!walkers_agree(first_of(walk, walk->live), walk->walkers[i], walk->step))
        return false;
    return true;
}

static bool list_stacked(struct walk *walk, struct walk_step **listed) {
    const struct step *step = &walk->stacked->steps[walk->step];
    const struct walker *first = first_of(walk, walk->live);
    struct frame frame = first->frame;
    frame.first_row = 0;
    if (!(*listed = new_piece(walk, piece_due(step, &walk->stacked_room.cursor), walk->live, 0)))
        return false;
    if (!walker_bind(first, step, walk->step, &frame, &walk->stacked_room, &(*listed)->step.task))
        walk->stage = ROWS_OUT;
    return true;
}

static struct piece piece_of(const struct walk *walk, const struct walker *walker) {
    return piece_due(&walker_plan(walker)->steps[walk->step], &walker->room.cursor);
}

static void bind_own(struct walk *walk, int index, struct task *task) {
    struct walker *walker = walk->walkers[index];
    if (!walker_bind(walker, &walker_plan(walker)->steps[walk->step], walk->step, &walker->frame,
                     &walker->room, task))
        walk->due &= ~(UINT64_C(1) << index);
}

static void add_segment(struct walk *walk, int index, struct walk_step *listed) {
    struct piece piece = piece_of(walk, walk->walkers[index]);
    struct task own;
    bind_own(walk, index, &own);
    listed->segments[listed->step.task.segment_count++] = (struct segment){piece.problem, own.arguments};
    for (uint32_t written = piece.step->written; written; written &= written - 1)
        own.memory[__builtin_ctz(written)]->version = buffers_next_version(walk->stacked->planner->buffers);
}

/* The next piece of the first walker that is behind, with those of the others that can share its launch. */
static bool list_each(struct walk *walk, struct walk_step **listed) {
    walk->behind = walk->behind & walk->due ? walk->behind & walk->due : walk->due;
    uint64_t others = walk->behind & (walk->behind - 1), first = walk->behind ^ others, joining = 0;
    struct piece piece = piece_of(walk, first_of(walk, first));
    if (piece.problem->program->tables)
        others = first & walk->sharing_takes ? others & walk->sharing_takes : 0;
    if (others && piece_takes_segments(piece))
        FOR_EACH_BIT(i, others)
    joining |= (uint64_t)pieces_share_launch(piece, piece_of(walk, walk->walkers[i])) << i;
    size_t segments = joining ? 1 + __builtin_popcountll(joining) : 0;
    if (!(*listed = new_piece(walk, piece, first | joining, segments * sizeof(struct segment))))
        return false;
    walk->behind &= ~(first | joining);
    struct task *task = &(*listed)->step.task;
    bind_own(walk, __builtin_ctzll(first), task);
    if (joining) {
        task->segments = (*listed)->segments;
        (*listed)->segments[task->segment_count++] = (struct segment){piece.problem, task->arguments};
    }
    FOR_EACH_BIT(i, joining)
    add_segment(walk, (int)i, *listed);
    return true;
}

static bool choose(struct walk *walk, struct walk_step **listed) {
    int step_count = walker_plan(first_of(walk, walk->live))->step_count;
    if (++walk->step == step_count) {
        walk->stage = OVER;
        return list_copies(walk, NO_STEP, true, listed);
    }
    walk->unfolding.progress = (float)walk->step / (float)step_count;
    walk->stage = may_stack(walk) ? STACKED : EACH;
    if (walk->stage == STACKED)
        return list_copies(walk, walk->step, false, listed);
    FOR_EACH_BIT(i, walk->live)
    walk->due |= (uint64_t)(walker_plan(walk->walkers[i])->steps[walk->step].kernel != NULL) << i;
    return true;
}

/* It lists at most one step. False without memory. */
static bool go_on(struct walk *walk, struct walk_step **listed) {
    if (walk->stage == STACKED)
        return list_stacked(walk, listed);
    if (walk->stage == EACH && walk->due)
        return list_each(walk, listed);
    if (walk->stage == EACH || walk->stage == CHOOSING)
        return choose(walk, listed);
    int index = walk->stage == ROWS_OUT ? walk->step : NO_STEP;
    walk->stage = CHOOSING;
    return list_copies(walk, index, index != NO_STEP, listed);
}

static jm_status next(struct unfolding *unfolding, struct run_step **step, struct failure *failure) {
    struct walk *walk = walk_of(unfolding);
    struct walk_step *listed = NULL;
    while (!listed && walk->live && walk->stage != OVER)
        if (!go_on(walk, &listed))
            return FAIL_NO_MEMORY(failure);
    *step = listed ? &listed->step : NULL;
    if (!listed)
        return JM_OK;
    walk->listed_steps++;
    unfolding->pauses =
        walk->listens && walk->listed_steps <= LAST_PAUSE && walk->listed_steps % PAUSE_INTERVAL == 1;
    bool is_last = walk->stage == EACH && !walk->due && !walk->has_staging &&
                   walk->step + 1 == walker_plan(first_of(walk, walk->live))->step_count;
    unfolding->may_have_more = walk->stage != OVER && !is_last;
    return JM_OK;
}

static void share_time(const struct walk *walk, const struct walk_step *ended) {
    uint64_t ns = ended->step.spent_ns / __builtin_popcountll(ended->walkers);
    FOR_EACH_BIT(i, ended->index == NO_STEP ? 0 : ended->walkers & walk->live) {
        const struct walker *walker = walk->walkers[i];
        if (walker->graph->timed_ticket == walker->run->ticket)
            walker->graph->step_ns[ended->index] += ns;
    }
}

static void on_step_ended(struct unfolding *unfolding, const struct run_step *step) {
    struct walk *walk = walk_of(unfolding);
    share_time(walk, OWNER(step, struct walk_step, step));
    walk->ended_steps++;
    FOR_EACH_BIT(i, walk->leaving)
    if (walk->walkers[i]->awaited_steps == walk->ended_steps) {
        walk->leaving &= ~(UINT64_C(1) << i);
        run_let_go(walk->walkers[i]->run);
    }
}

void walk_open(struct walk *walk, struct walker *const *walkers, int count, const struct plan *stacked,
               int64_t height) {
    const struct layout *layout = &walker_plan(walkers[0])->layout;
    *walk = (struct walk){{begin, next, .step_ended = on_step_ended},
                          walkers,
                          count,
                          stacked,
                          stacked ? height : layout->rows,
                          .live = UINT64_MAX >> (64 - count),
                          .step = NO_STEP};
    uint64_t *total = walk->unfolding.arena_bytes, bytes[ARENAS];
    if (stacked)
        plan_pass_bytes(stacked, total);
    walk->stack_offset = total[DEVICE_ARENA];
    int64_t row_bytes = (int64_t)(layout->row_bytes + (stacked ? layout->staged_row_bytes : 0));
    total[DEVICE_ARENA] += round_up(walk->height * row_bytes, 256);
    memcpy(walk->shared_bytes, total, sizeof walk->shared_bytes);
    for (int i = 0; i < count; i++) {
        walk->has_staging |= walkers[i]->graph->definition->signature.staged_bytes > 0;
        walker_bytes(walkers[i], bytes);
        total[DEVICE_ARENA] += bytes[DEVICE_ARENA];
        total[HOST_ARENA] += bytes[HOST_ARENA];
    }
    total[DEVICE_ARENA] += total[DEVICE_ARENA] == 0 &&
                           walker_plan(walkers[0])->step_count; /* an empty temporary has an address too */
}

void walk_close(struct walk *walk) {
    for (int i = 0; i < ARENAS; i++)
        buffer_release(walk->arenas[i]);
}

void walk_drop(struct walk *walk, int index) {
    struct walker *walker = walk->walkers[index];
    uint64_t bit = UINT64_C(1) << index;
    walk->live &= ~bit;
    walk->due &= ~bit;
    walker->awaited_steps = walk->listed_steps;
    walker->run->is_held = walk->ended_steps < walk->listed_steps;
    walk->leaving |= walker->run->is_held ? bit : 0;
}
