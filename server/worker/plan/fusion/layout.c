/* Places the values, each from its first step to its last. The stacked ones are placed by their pitch, so
 * that the stack has one layout whatever its height. */
#include "server/worker/plan/fusion/fuser.h"

enum { MOST_HOLES = 64, OWN_ALIGNMENT = 256, STACK_ALIGNMENT = 64 };

#define MOST_TEMPORARY_BYTES (UINT64_C(1) << 46)

/* Best fit. Past MOST_HOLES, the smallest hole is forgotten, which keeps the time linear. */
struct heap {
    uint64_t end;
    int count;
    struct hole {
        uint64_t start, size;
    } holes[MOST_HOLES + 1];
};

static uint64_t heap_take(struct heap *heap, uint64_t size) {
    struct hole *best = NULL, *last = NULL;
    for (struct hole *hole = heap->holes; hole < heap->holes + heap->count; hole++) {
        best = hole->size >= size && (!best || hole->size < best->size) ? hole : best;
        last = hole->start + hole->size == heap->end ? hole : last;
    }
    struct hole fresh = {heap->end, 0};
    best = best ? best : last ? last : &fresh;
    uint64_t start = best->start;
    *best = (struct hole){start + size, best->size > size ? best->size - size : 0};
    if (!best->size && best != &fresh)
        *best = heap->holes[--heap->count];
    heap->end = MAX(heap->end, start + size);
    return start;
}

static void heap_give(struct heap *heap, struct hole freed) {
    for (int i = heap->count; i--;) {
        struct hole *hole = &heap->holes[i];
        if (hole->start + hole->size == freed.start || freed.start + freed.size == hole->start) {
            freed = (struct hole){MIN(hole->start, freed.start), hole->size + freed.size};
            *hole = heap->holes[--heap->count];
        }
    }
    heap->holes[heap->count++] = freed;
    if (heap->count <= MOST_HOLES)
        return;
    struct hole *smallest = heap->holes;
    for (struct hole *hole = heap->holes; hole < heap->holes + heap->count; hole++)
        smallest = hole->size < smallest->size ? hole : smallest;
    *smallest = heap->holes[--heap->count];
}

static uint64_t room_for(const struct storage *value) {
    return value->pitch ? round_up((int64_t)value->pitch, STACK_ALIGNMENT)
                        : round_up(MAX(value->high - value->low, 1), OWN_ALIGNMENT);
}

void layout_find(struct fuser *fuser, struct layout *layout) {
    for (int i = 0; i < fuser->step_count; i++)
        for (int slot = 0; slot < fuser->steps[i]->slot_count; slot++)
            fuser->steps[i]->slots[slot]->storage->uses_left++;
    struct heap heaps[2] = {0};
    for (int i = 0; i < fuser->step_count; i++) {
        const struct unit *unit = fuser->steps[i];
        for (int slot = 0; slot < unit->slot_count; slot++) {
            struct storage *value = unit->slots[slot]->storage;
            if (value->source == TEMPORARY && !value->is_placed)
                value->place = heap_take(&heaps[value->pitch > 0], room_for(value));
            value->is_placed = true;
        }
        for (int slot = 0; slot < unit->slot_count; slot++) {
            struct storage *value = unit->slots[slot]->storage;
            if (--value->uses_left == 0 && value->source == TEMPORARY)
                heap_give(&heaps[value->pitch > 0], (struct hole){value->place, room_for(value)});
        }
    }
    layout->own_bytes = heaps[0].end;
    layout->row_bytes = heaps[1].end;
    if ((double)layout->own_bytes + (double)layout->rows * (double)layout->row_bytes > MOST_TEMPORARY_BYTES)
        fuser->status =
            FAIL(fuser->failure, JM_ERROR_LIMIT, "the graph's temporaries need more than 2^46 bytes at once");
}
