#include "server/backends/cuda/cut.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/backends/cuda/device.h"
#include "server/backends/cuda/routes/direct.h"
#include "server/backends/cuda/routes/feeder.h"

#define PIECE_SECONDS 1.5e-3
#define REPACKING_PIECE_SECONDS 2.5e-3 /* each piece repeats the repacking */
#define ISSUE_SECONDS 30e-6            /* for the feeder to queue a piece */
#define MOST_WORKSPACE (1024 * MIB)
#define MOST_CARRY (256 * MIB)
#define MOST_STAGED (256 * MIB)
#define MOST_PASSING (96 * MIB) /* of that, in operands that no other piece reuses */
#define LEAST_STAGED (6 * MIB)

enum {
    GRANULE = 64,       /* keeps alignment and VNNI groups */
    OVERLAP_PIECES = 6, /* the fewest with which copies and compute overlap well */
    PADDED_LINE = 1024, /* shorter lines stay dense, so that they travel as one */
    FILLING_AREA = 1 << 21,
    STAGED_ASPECT = 4, /* wide pieces cross the link in fewer, longer copies */
    DENSE_RATIO = 8,
    CANDIDATES = 8 /* along each of m and n */
};

static void swap(int64_t *x, int64_t *y) {
    int64_t kept = *x;
    *x = *y;
    *y = kept;
}

static bool should_transpose(const struct problem *problem) {
    for (int i = 0; i < problem->operand_count; i++)
        if (problem->operands[i].packed_rows > 1)
            return false;
    const struct operand *output = &problem->operands[__builtin_ctz(problem->program->written)];
    return problem->m > 1 && problem->n > 1 && llabs(output->row_stride) < llabs(output->col_stride);
}

void cut_orient(const struct problem *problem, struct cut *cut) {
    struct problem *whole = &cut->whole;
    *whole = *problem;
    cut->transposed = should_transpose(problem);
    if (!cut->transposed)
        return;
    swap(&whole->m, &whole->n);
    whole->conjugate_a = problem->conjugate_b;
    whole->conjugate_b = problem->conjugate_a;
    for (int i = 0; i < problem->operand_count; i++) {
        whole->operands[i] = problem->operands[job_slot(cut, i)];
        swap(&whole->operands[i].row_stride, &whole->operands[i].col_stride);
    }
}

static int64_t size_along(const struct problem *problem, int axis) {
    if (axis < AXIS_M)
        return axis < problem->batch_rank ? problem->batch_sizes[axis] : 1;
    return axis == AXIS_M ? problem->m : axis == AXIS_N ? problem->n : problem->is_product ? problem->k : 1;
}

int64_t stride_along(const struct problem *problem, int slot, int axis) {
    const struct operand *operand = &problem->operands[slot];
    if (axis < AXIS_M)
        return axis < problem->batch_rank ? operand->batch_strides[axis] : 0;
    return axis == row_axis(problem, slot)   ? operand->row_stride
           : axis == col_axis(problem, slot) ? operand->col_stride
                                             : 0;
}

/* A piece leaves out the leading batch dimensions along which it has one matrix. */
static int dropped_axes(const struct cut *cut) {
    return cut->whole.batch_rank - cut->full_piece.batch_rank;
}

int64_t staged_stride_along(const struct cut *cut, int slot, int axis) {
    if (axis < dropped_axes(cut))
        return 0;
    return stride_along(&cut->full_piece, slot, axis < AXIS_M ? axis - dropped_axes(cut) : axis);
}

/* How many of the operand's strides lie in `count` elements along the axis. */
static int64_t steps_in(const struct problem *problem, int slot, int axis, int64_t count) {
    int rows = axis == row_axis(problem, slot) ? problem->operands[slot].packed_rows : 1;
    return (count + rows - 1) / rows;
}

int64_t piece_offset(const struct cut *cut, int slot, const struct piece *piece) {
    const struct problem *whole = &cut->whole;
    int64_t offset = 0;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (piece->origin[axis])
            offset += steps_in(whole, slot, axis, piece->origin[axis]) * stride_along(whole, slot, axis);
    return offset * type_size(whole->operands[slot].type);
}

uint64_t operand_bytes(const struct problem *problem, int slot) {
    double bytes = type_size(problem->operands[slot].type);
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (stride_along(problem, slot, axis))
            bytes *= (double)size_along(problem, axis);
    return (uint64_t)fmin(bytes, 0x1p56); /* an input that overlaps itself can name far more than it spans */
}

uint64_t operand_span(const struct problem *problem, int slot) {
    const struct operand *operand = &problem->operands[slot];
    uint64_t span = operand->packed_rows;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        span += (steps_in(problem, slot, axis, size_along(problem, axis)) - 1) *
                llabs(stride_along(problem, slot, axis));
    return span * type_size(operand->type);
}

bool operand_is_dense(const struct problem *problem, int slot) {
    return operand_span(problem, slot) / DENSE_RATIO <= operand_bytes(problem, slot);
}

/* Gives the operand dense, positive strides, in the order of those it has. Returns the tile's bytes. */
static uint64_t stage(struct problem *piece, int slot) {
    struct operand *operand = &piece->operands[slot];
    struct operand staged = {operand->type, operand->packed_rows, .alignment = 64, .on_device = true};
    int size = type_size(operand->type);
    double elements = operand->packed_rows; /* a piece that is still too large may overflow an integer */
    bool placed[AXIS_COUNT] = {false}, padded = false;
    for (;;) {
        int next = -1;
        for (int axis = AXIS_COUNT - 1; axis >= 0; axis--) {
            int64_t stride = llabs(stride_along(piece, slot, axis));
            if (!placed[axis] && stride && (next < 0 || stride < llabs(stride_along(piece, slot, next))))
                next = axis;
        }
        if (next < 0)
            break;
        if (!padded && elements * size >= PADDED_LINE) {
            elements = ceil(elements * size / 16) * 16 / size;
            padded = true;
        }
        placed[next] = true;
        *(next < AXIS_M                   ? &staged.batch_strides[next]
          : next == row_axis(piece, slot) ? &staged.row_stride
                                          : &staged.col_stride) = (int64_t)elements;
        elements = fmin(elements * (double)steps_in(piece, slot, next, size_along(piece, next)), 0x1p52);
    }
    *operand = staged;
    return ((uint64_t)elements * size + 1023) / 1024 * 1024;
}

/* What is left of a device operand's alignment once pieces start all over it. */
static uint8_t piece_alignment(const struct cut *cut, int slot) {
    const struct operand *operand = &cut->whole.operands[slot];
    uint64_t bits = operand->alignment;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (cut->parts[axis] > 1)
            bits |= steps_in(&cut->whole, slot, axis, cut->piece_size[axis]) *
                    stride_along(&cut->whole, slot, axis) * type_size(operand->type);
    return bits % 64 == 0 ? 64 : bits % 16 == 0 ? 16 : type_size(operand->type);
}

/* A kernel is chosen for a full piece. If the last along K ends within 16 bytes, it must not count on those.
 */
static bool ends_within_word(const struct cut *cut, int slot) {
    return cut->parts[AXIS_K] > 1 && cut->whole.k % 16 * type_size(cut->whole.operands[slot].type) % 16 != 0;
}

static void drop_first_batch_axis(struct problem *piece) {
    size_t moved = --piece->batch_rank * sizeof(int64_t);
    memmove(piece->batch_sizes, piece->batch_sizes + 1, moved);
    for (int i = 0; i < piece->operand_count; i++) {
        int64_t *strides = piece->operands[i].batch_strides;
        memmove(strides, strides + 1, moved);
        strides[piece->batch_rank] = 0;
    }
}

/* Derives the rest of the cut from piece_size. */
static void shape_piece(struct cut *cut) {
    const int64_t *size = cut->piece_size;
    struct problem *piece = &cut->full_piece;
    *piece = cut->whole;
    piece->m = size[AXIS_M];
    piece->n = size[AXIS_N];
    piece->k = piece->is_product ? size[AXIS_K] : 0;
    piece->batch_count = 1;
    for (int axis = 0; axis < piece->batch_rank; axis++)
        piece->batch_count *= piece->batch_sizes[axis] = size[axis];
    while (piece->batch_rank > 0 && piece->batch_sizes[0] == 1)
        drop_first_batch_axis(piece);

    double count = 1;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        cut->parts[axis] = divide_up(cut->whole_size[axis], size[axis]);
        count *= (double)cut->parts[axis];
    }
    cut->piece_count = count < 0x1p53 ? (int64_t)count : 0;
    cut->staged_bytes = 0;
    for (int i = 0; i < piece->operand_count; i++) {
        piece->operands[i].alignment = piece_alignment(cut, i);
        cut->tile_bytes[i] = piece->operands[i].on_device ? 0 : stage(piece, i);
        cut->staged_bytes += cut->tile_bytes[i];
        if (is_factor(piece, i) && ends_within_word(cut, i))
            piece->operands[i].alignment = type_size(piece->operands[i].type);
    }
    double sums = (double)(piece->batch_count * piece->m) * ((double)piece->n + CARRY_PITCH_STEP);
    cut->carry_bytes = cut->parts[AXIS_K] > 1 ? (uint64_t)fmin(sums * type_size(piece->sum_type), 0x1p56) : 0;
}

static uint64_t passing_bytes(const struct cut *cut) {
    uint64_t bytes = cut->staged_bytes;
    if (cut->whole.is_product && cut->parts[AXIS_N] > 1)
        bytes -= cut->tile_bytes[SLOT_A];
    if (cut->whole.is_product && cut->parts[AXIS_M] > 1)
        bytes -= cut->tile_bytes[SLOT_B];
    return bytes;
}

struct search {
    const struct family *family;
    const struct gpu_kernel *kernel;
    const struct gpu *gpu;
    uint64_t most_staged;
    char *reason;
};

enum verdict { FITS, TOO_LARGE, REFUSED };

static enum verdict try_piece(const struct search *search, struct cut *cut) {
    shape_piece(cut);
    const struct problem *piece = &cut->full_piece;
    /* Families need not guard their arithmetic against sizes that no piece can have. */
    double work = (double)(piece->batch_count * piece->m * piece->n) * (double)cut->piece_size[AXIS_K];
    bool is_vast = work > 1e14 || (piece->batch_count | piece->m | piece->n | piece->k) >> 31;
    if (is_vast || cut->staged_bytes > search->most_staged || passing_bytes(cut) > MOST_PASSING ||
        cut->carry_bytes > MOST_CARRY)
        return TOO_LARGE;
    struct choice *choice = &cut->choice;
    *choice = (struct choice){0};
    if (!search->family->choose(search->kernel, search->gpu, piece, choice, search->reason))
        return REFUSED;
    cut->seconds = choice->seconds * (double)cut->piece_count;
    double limit = choice->entry_count > 1 ? REPACKING_PIECE_SECONDS : PIECE_SECONDS;
    /* Cutting a batch repeats no work, so it is worth staying within the standing workspace. */
    uint64_t room = piece->batch_count > 1 ? direct_workspace_bytes() : MOST_WORKSPACE;
    return choice->seconds <= limit && choice->workspace <= room ? FITS : TOO_LARGE;
}

static int64_t part_size(int64_t whole, int64_t parts, int64_t granule) {
    int64_t size = divide_up(divide_up(whole, parts), granule) * granule;
    return size < whole ? size : whole;
}

/* Batches go first, outermost first, so that a piece's flattened batch indices are consecutive. Cutting k
 * costs a trip of the sums through memory, so it comes late, unless staging would leave too few outputs to
 * fill the device. */
static bool halve(struct cut *cut) {
    int64_t *size = cut->piece_size;
    for (int axis = 0; axis < AXIS_M; axis++)
        if (size[axis] > 1) {
            size[axis] = divide_up(size[axis], 2);
            return true;
        }
    bool is_starved = cut->staged_bytes && (double)size[AXIS_M] * (double)size[AXIS_N] <= FILLING_AREA;
    int longest = size[AXIS_N] / (cut->staged_bytes && !is_starved ? STAGED_ASPECT : 1) > size[AXIS_M]
                      ? AXIS_N
                      : AXIS_M;
    bool can_halve_k = size[AXIS_K] > GRANULE;
    if (can_halve_k && (size[AXIS_K] / (is_starved ? 1 : 8) > size[longest] || size[longest] <= GRANULE))
        longest = AXIS_K;
    if (size[longest] <= GRANULE)
        return false;
    size[longest] = part_size(size[longest], 2, size[longest] > 16 * GRANULE ? 4 * GRANULE : GRANULE);
    return true;
}

static int64_t step_of(int64_t granule) {
    int64_t step = GRANULE;
    while (granule && step % granule)
        step += GRANULE;
    return step;
}

/* Sizes from twice `size` down to half of it, each cutting the whole about evenly. */
static int64_t candidate(int64_t whole, int64_t size, int64_t granule, int index) {
    double wanted = (double)size * exp2(1 - 2.0 * index / CANDIDATES);
    return part_size(whole, (int64_t)ceil((double)whole / wanted), step_of(granule));
}

/* Looks nearby for the piece whose tiles fill the multiprocessors' waves best. */
static void refine(const struct search *search, struct cut *cut) {
    int64_t *size = cut->piece_size;
    const int64_t m = size[AXIS_M], n = size[AXIS_N], granule_m = cut->choice.granule_m,
                  granule_n = cut->choice.granule_n;
    int64_t best_m = m, best_n = n;
    double best = cut->seconds;
    size[AXIS_M] = 0;
    for (int i = 0; i < CANDIDATES; i++) {
        int64_t rows = candidate(cut->whole.m, m, granule_m, i);
        if (rows == size[AXIS_M])
            continue;
        size[AXIS_M] = rows;
        size[AXIS_N] = 0;
        for (int j = 0; j < CANDIDATES; j++) {
            int64_t cols = candidate(cut->whole.n, n, granule_n, j);
            if (cols == size[AXIS_N] || (cut->staged_bytes && cols < n))
                continue;
            size[AXIS_N] = cols;
            if (try_piece(search, cut) == FITS && cut->seconds < best) {
                best = cut->seconds;
                best_m = rows;
                best_n = cols;
            }
        }
    }
    size[AXIS_M] = best_m;
    size[AXIS_N] = best_n;
    try_piece(search, cut);
}

/* If only one factor is repacked, pieces that take in the whole of the other repack nothing twice. */
static void try_strips(const struct search *search, struct cut *cut) {
    int64_t *size = cut->piece_size;
    for (int whole = AXIS_M; whole <= AXIS_N; whole++) {
        const int other = AXIS_M + AXIS_N - whole;
        const int64_t kept[] = {size[whole], size[other]};
        const int64_t granule = other == AXIS_M ? cut->choice.granule_m : cut->choice.granule_n;
        const double best = cut->seconds;
        size[whole] = cut->whole_size[whole];
        size[other] =
            part_size(cut->whole_size[other], cut->parts[AXIS_M] * cut->parts[AXIS_N], step_of(granule));
        if (try_piece(search, cut) == FITS && cut->seconds < best)
            continue;
        size[whole] = kept[0];
        size[other] = kept[1];
        try_piece(search, cut);
    }
}

static uint64_t staging_limit(const struct problem *problem) {
    uint64_t bytes = 0;
    for (int i = 0; i < problem->operand_count; i++)
        bytes += problem->operands[i].on_device ? 0 : operand_bytes(problem, i) / OVERLAP_PIECES;
    return bytes < LEAST_STAGED ? LEAST_STAGED : bytes > MOST_STAGED ? MOST_STAGED : bytes;
}

static bool cut_to_fit(struct search search, struct cut *cut, char reason[CHOICE_REASON]) {
    search.reason = reason;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        cut->piece_size[axis] = cut->whole_size[axis] = size_along(&cut->whole, axis);
    enum verdict verdict;
    do
        verdict = try_piece(&search, cut);
    while (verdict == TOO_LARGE && halve(cut));
    if (verdict == REFUSED)
        return false;
    if (cut->piece_count == 0) {
        snprintf(reason, CHOICE_REASON, "the job would take thousands of years");
        return false;
    }
    if (cut->whole.is_product && cut->parts[AXIS_M] * cut->parts[AXIS_N] > 1) {
        refine(&search, cut);
        if (cut->choice.workspace && !cut->staged_bytes)
            try_strips(&search, cut);
    }
    return true;
}

static double busy_seconds(const struct cut *cut) {
    return cut->seconds + (double)cut->piece_count * ISSUE_SECONDS;
}

/* Of a job whose products hide all copies but one piece's. */
static double overlapped_seconds(const struct cut *cut) {
    return busy_seconds(cut) + (double)cut->staged_bytes / FULL_LINK;
}

bool cut_job(const struct family *family, const struct gpu_kernel *kernel, const struct gpu *gpu,
             struct cut *cut, char reason[CHOICE_REASON]) {
    struct search search = {family, kernel, gpu, staging_limit(&cut->whole), NULL};
    if (!cut_to_fit(search, cut, reason))
        return false;
    /* Pieces that are small for the sake of overlap can cost more to issue than to run. */
    const double copy_seconds = (double)search.most_staged * OVERLAP_PIECES / FULL_LINK;
    for (int growth = 2; growth <= 8 && cut->staged_bytes && busy_seconds(cut) > copy_seconds; growth *= 2) {
        search.most_staged *= 2;
        struct cut coarser = *cut;
        char why[CHOICE_REASON] = "";
        if (search.most_staged <= MOST_STAGED && cut_to_fit(search, &coarser, why) &&
            overlapped_seconds(&coarser) < overlapped_seconds(cut)) {
            *cut = coarser;
            memcpy(reason, why, sizeof why);
        }
    }
    return true;
}

struct piece cut_piece(const struct cut *cut, int64_t index) {
    struct piece piece;
    for (int axis = AXIS_COUNT - 1; axis >= 0; axis--) {
        int64_t origin = index ? index % cut->parts[axis] * cut->piece_size[axis] : 0;
        int64_t left = cut->whole_size[axis] - origin;
        piece.origin[axis] = origin;
        piece.size[axis] = left < cut->piece_size[axis] ? left : cut->piece_size[axis];
        index = index ? index / cut->parts[axis] : 0;
    }
    return piece;
}
