/* A graph as the planner takes it, and where the steps that come of it find their operands. */
#pragma once

#include "server/worker/plan/description.h"

/* What the graph's jobs view. */
struct source {
    uint64_t size;
    bool is_temporary; /* then nothing below counts */
    bool on_device, read_only;
    uint8_t alignment; /* of its first byte in every run, at least: a power of two, up to 64 */
};

/* An operand's `buffer` is an index into `sources`. In no run may a source that is written overlap another.
 */
struct outline {
    Jm__Job *const *jobs;
    const struct source *sources;
    int job_count, source_count;
    const struct kernel *attention; /* the one to try; NULL: the table chooses */
};

#define TEMPORARY UINT32_MAX

struct operand_place {
    uint32_t source; /* or TEMPORARY */
    uint64_t offset;

    /* Zero unless the operand has the plan's `rows`, and lies in the stack at this many bytes a row. A
     * temporary always does then. A source's rows are copied there, or back, round a step that is run
     * stacked. */
    uint64_t pitch;
    uint64_t stack_offset; /* its share of the stack starts at this times the height */
    uint64_t row_bytes;    /* of a source's row, which is dense */
    int64_t row_stride;    /* likewise in bytes */
};

struct scalar_place {
    int job, index; /* where it was given, or where one of the same name and value was */
    jm_number value;
};

/* In the order of the step's description. */
struct step_places {
    int first_job, last_job, job_count; /* those that were fused into it; none, in a fill of zeros */
    bool is_row_wise; /* it can run once for runs that agree in its scalars, and in operands with no pitch */
    struct step_form *form; /* of a row-wise step: what its stacked ones are made from */
    struct operand_place operands[MAX_SLOTS];
    struct scalar_place scalars[JM_MAX_SCALARS];
};

/* A run's temporaries: `own_bytes`, and `rows` rows of a stack. */
struct layout {
    uint64_t own_bytes;        /* a multiple of 256 */
    int64_t rows;              /* 0 if no step is row-wise */
    uint64_t row_bytes;        /* of the stack; a multiple of 64 */
    uint64_t staged_row_bytes; /* what a merged run needs beyond that, for sources' rows */

    /* These bytes are equal in two plans whose steps correspond one to one, with the same stack and the same
     * row-wise steps but for `rows`. */
    char *structure;
    size_t structure_bytes;
};

struct location {
    struct memory *memory;
    uint64_t offset;
};

/* Where one run's sources and temporaries lie. The last two locations are on the device, aligned to 64 bytes.
 */
struct frame {
    const struct location *sources;
    struct location own, stack;
    int64_t height, first_row; /* the rows that the stack has room for, and where this run's start */
};

static inline uint64_t layout_bytes(const struct layout *layout) {
    return layout->own_bytes + (uint64_t)layout->rows * layout->row_bytes;
}

/* For a run alone, whose `temporaries` have layout_bytes. */
static inline struct frame frame_alone(const struct layout *layout, const struct location *sources,
                                       struct memory *temporaries) {
    return (struct frame){sources, {temporaries, 0}, {temporaries, layout->own_bytes}, layout->rows, 0};
}

/* Of an operand that has a pitch: this run's first row in the stack. */
static inline struct location place_in_stack(const struct operand_place *place, const struct frame *frame) {
    return (struct location){frame->stack.memory, frame->stack.offset +
                                                      place->stack_offset * (uint64_t)frame->height +
                                                      place->pitch * (uint64_t)frame->first_row};
}

static inline struct location place_find(const struct operand_place *place, const struct frame *frame) {
    struct location found = place->source != TEMPORARY ? frame->sources[place->source]
                            : place->pitch             ? place_in_stack(place, frame)
                                                       : frame->own;
    found.offset += place->offset;
    return found;
}
