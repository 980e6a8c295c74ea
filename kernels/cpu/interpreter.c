#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/interpreter_code.h"

struct frame {
    const struct interpreter *interpreter;
    char *registers;
    int64_t batch;
    struct region span;
    int count;                     /* the span's elements, rounded up to whole grains */
    char *matrices[MAX_SLOTS + 1]; /* acc's starts at the span */
    ptrdiff_t sums_pitch;
    const void *values[MAX_REGISTERS]; /* where each register's elements are: in it, or in an operand */
};

static char *register_at(const struct interpreter *interpreter, char *registers, int index) {
    return registers + (ptrdiff_t)index * interpreter->register_bytes;
}

void interpreter_load(const struct interpreter *interpreter, const struct arguments *arguments,
                      int64_t elements, char *registers) {
    int count = (int)round_up(MIN(elements, interpreter->span), VECTOR_GRAIN);
    for (int i = 0; i < interpreter->fill_count; i++) {
        const struct ir_node *node = interpreter->code[i].node;
        union ir_value value =
            node->op == IR_SCALAR ? ir_scalar_value(node, arguments->scalars) : node->value;
        struct grid to = {register_at(interpreter, registers, i), 0, type_size(node->type)};
        interpreter->isa->moves->copy(&to, &(struct grid){.data = (char *)&value}, 1, count,
                                      type_size(node->type));
    }
}

/* The span's place in an operand if an operation can work on it there, else NULL. */
static char *in_place(const struct frame *frame, const struct layout *layout, char *matrix,
                      struct region span) {
    bool is_dense = rows_are_dense(layout) && !layout->row_shift &&
                    (span.rows == 1 || layout->row_stride == (ptrdiff_t)span.columns * layout->size);
    if (!is_dense || span.rows * span.columns != frame->count)
        return NULL;
    return matrix + span.row * layout->row_stride + span.column * layout->size;
}

static const void *run_load(const struct frame *frame, const struct instruction *load, char *out) {
    struct layout layout = load->layout;
    struct region span = frame->span;
    char *matrix = frame->matrices[load->slot] + load->offset;
    if (load->slot == SLOT_ACC) {
        layout.row_stride = frame->sums_pitch;
        span.row = span.column = 0;
    }
    const char *place = in_place(frame, &layout, matrix, span);
    if (place && frame->interpreter->streams) {
        int bytes = frame->count * layout.size;
        for (int offset = 0; offset < bytes; offset += PREFETCH_RUN)
            prefetch_run(place + 2 * bytes + offset);
    }
    if (place && frame->interpreter->has_one_store)
        return place;
    gather(frame->interpreter->isa, &layout, matrix, span, out, (ptrdiff_t)span.columns * layout.size);
    return out;
}

static void run_coordinate(const struct frame *frame, enum action action, int64_t *out) {
    struct region span = frame->span;
    for (int r = 0; r < span.rows; r++) {
        int64_t first = action == DO_BATCH ? frame->batch : action == DO_ROW ? span.row + r : span.column;
        int64_t increment = action == DO_COLUMN;
        for (int c = 0; c < span.columns; c++)
            *out++ = first + increment * c;
    }
}

/* Returns true if it also did the store that follows. */
static bool run_compute(struct frame *frame, const struct instruction *compute, char *out) {
    const struct instruction *next = compute + 1;
    char *place = NULL;
    if (next->action == DO_STORE && next->in[0] == compute->out && frame->interpreter->has_one_store)
        place = in_place(frame, &next->layout, frame->matrices[next->slot] + next->offset, frame->span);
    const void *in[] = {frame->values[compute->in[0]], frame->values[compute->in[1]],
                        frame->values[compute->in[2]]};
    compute->op(place ? place : out, in, frame->count);
    frame->values[compute->out] = out;
    return place;
}

static void run_span(struct frame *frame) {
    const struct interpreter *interpreter = frame->interpreter;
    for (int i = interpreter->fill_count; i < interpreter->count; i++) {
        const struct instruction *instruction = &interpreter->code[i];
        char *out = register_at(interpreter, frame->registers, instruction->out);
        if (instruction->action == DO_COMPUTE) {
            i += run_compute(frame, instruction, out);
        } else if (instruction->action == DO_LOAD) {
            frame->values[instruction->out] = run_load(frame, instruction, out);
        } else if (instruction->action == DO_STORE) {
            scatter(interpreter->isa, &instruction->layout,
                    frame->matrices[instruction->slot] + instruction->offset, frame->span,
                    frame->values[instruction->in[0]],
                    (ptrdiff_t)frame->span.columns * instruction->layout.size);
        } else {
            run_coordinate(frame, instruction->action, (int64_t *)out);
            frame->values[instruction->out] = out;
        }
    }
}

void interpreter_run(const struct interpreter *interpreter, const struct arguments *arguments, int64_t batch,
                     struct region region, const char *sums, ptrdiff_t pitch, char *registers) {
    const struct problem *problem = interpreter->problem;
    struct frame frame; /* too large to clear */
    frame.interpreter = interpreter;
    frame.registers = registers;
    frame.batch = batch;
    frame.sums_pitch = pitch;
    for (int i = 0; i <= interpreter->fill_count; i++)
        frame.values[i] = register_at(interpreter, registers, i);
    for (uint32_t used = problem->program->read | problem->program->written; used; used &= used - 1)
        frame.matrices[__builtin_ctz(used)] = matrix_of(problem, arguments, __builtin_ctz(used), batch);

    int columns = MIN(region.columns, interpreter->span_columns);
    int rows = columns >= interpreter->span / 2 ? 1 : interpreter->span / columns;
    for (int r = 0; r < region.rows; r += rows) {
        for (int c = 0; c < region.columns; c += columns) {
            frame.span = (struct region){region.row + r, region.column + c, MIN(rows, region.rows - r),
                                         MIN(columns, region.columns - c)};
            frame.count = (frame.span.rows * frame.span.columns + VECTOR_GRAIN - 1) & -VECTOR_GRAIN;
            frame.matrices[SLOT_ACC] =
                sums ? (char *)sums + r * pitch + c * type_size(problem->sum_type) : NULL;
            run_span(&frame);
        }
    }
}
