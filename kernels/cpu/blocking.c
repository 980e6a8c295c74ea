/* Chooses how to divide a job: tries a few dozen ways, and takes the one that a rough model finds quickest.
 * Costs are in cycles. */
#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/items.h"
#include "kernels/cpu/kept.h"

enum {
    PASS_CYCLES = 5000000, /* the longest that a thread goes without looking for more urgent work */
    COMPLEX_DEPTH = 320,
    STREAMED_ROWS = 8, /* of b at once: the CPU follows few streams, and two threads may share them */
    SMALL_ROWS = 64,   /* a batch's small products are quicker as one strip each */
    LONGEST_PADDED_SIDE = 256,
    MAX_SHARED_BYTES = 16 * MIB,
    LARGEST_KEPT_INDEX = 32 * MIB, /* of what is searched: a larger one is not worth having twice */
    CROSSING_ROWS = 48 /* a strip that is transposed should take whole cache lines and whole vectors */
};

struct search {
    const struct problem *problem;
    const struct microkernel *kernel;
    const struct machine *machine;
    double output_cost; /* for each element */
    bool sums_are_d;    /* with alpha 1, the micro-kernel can store them there */
    bool keeps_order;   /* along K, whatever the number of rows */
    bool b_is_kept;
    double byte_cycles; /* to bring a factor from beyond L2 */
    int depth_grain;
    int64_t most_held_rows;
    bool needs_whole_parts; /* its reductions feed one another, so a strip must have all of a part */
    struct blocking best;
};

static struct packer packer_for(const struct engine *engine, const struct problem *problem, bool transposed,
                                bool is_b) {
    const struct microkernel *kernel = engine->microkernel;
    bool is_problems_b = is_b != transposed;
    const struct operand *operand = &problem->operands[is_problems_b ? SLOT_B : SLOT_A];
    struct packer packer = packer_of(engine->isa, kernel, operand, is_problems_b);
    packer.slot = is_problems_b ? SLOT_B : SLOT_A;
    packer.is_b = is_b;
    packer.flips_signs = kernel->style == STYLE_MIXED && !is_b &&
                         problem->operands[SLOT_A].type == problem->operands[SLOT_B].type;
    packer.conjugate_own = is_problems_b ? problem->conjugate_b : problem->conjugate_a;
    packer.conjugate_other = is_problems_b ? problem->conjugate_a : problem->conjugate_b;
    packer.decodes = is_decoded(kernel, problem, packer.slot);
    if (kernel->decodes && !is_b) {
        packer.word_grain = kernel->lanes;
        packer.shuffles = type_is_4_bit(problem->operands[SLOT_B].type) && engine->isa->decoders->shuffle;
    }
    /* A dimension of size 1 may be given whichever stride suits. */
    const bool interleaves = is_b && packer.group_shift && !packer.decodes && rows_are_dense(&packer.depths);
    if (problem->k <= 1 + packer.is_4_bit && !layout_is_vnni(&packer.lines) && !interleaves)
        packer.lines.column_stride = packer.depths.row_stride = packer.lines.size;
    packer.looks_ahead = is_b && !runs_along_lines(&packer) && rows_are_dense(&packer.depths) &&
                         !layout_is_vnni(&packer.depths) &&
                         (double)llabs(packer.depths.row_stride) * (double)problem->k > 64 * KIB;
    if (uses_tiles(kernel)) {
        int64_t depth = problem->tile_k ? problem->tile_k : MIN(problem->k, MAX_DEPTH);
        packer.word_grain = MIN(words_in(&packer, (int)depth), kernel->lanes);
    }
    return packer;
}

static bool can_read_a_in_place(const struct packer *a, const struct microkernel *kernel) {
    if (!packer_only_moves(a) || layout_is_vnni(&a->lines))
        return false;
    bool takes_any_stride = kernel->style == STYLE_OUTER && !a->group_shift && a->parts == 1;
    return rows_are_dense(&a->lines) || (takes_any_stride && llabs(a->lines.column_stride) <= PREFETCH_RUN);
}

static bool can_read_b_in_place(const struct blocking *blocking, const struct microkernel *kernel) {
    const struct packer *b = &blocking->b;
    if (!packer_only_moves(b))
        return kernel->decodes;
    if (kernel->style == STYLE_DOT)
        return rows_are_dense(&b->lines);
    bool is_one_line = blocking->n == 1 && rows_are_dense(&b->lines);
    bool words_are_dense = b->depths.column_stride == b->word_size && !b->depths.column_shift &&
                           b->depths.row_shift == b->group_shift;
    if (kernel->masks_edges)
        return words_are_dense || is_one_line;
    return words_are_dense && blocking->n % kernel->lanes == 0 && blocking->tile_columns % kernel->lanes == 0;
}

/* For each element: bringing it from beyond L2, and packing it. `run` is the bytes that lie together. */
static double reading_cost(const struct search *search, const struct packer *packer, bool in_place,
                           bool wants_lines, double run) {
    double fetching = packer->lines.size * (search->byte_cycles + 24 / fmax(run, CACHE_LINE));
    if (in_place)
        return fetching;
    bool along = runs_along_lines(packer);
    double words = words_in(packer, 4) / 4.0 * (packer->is_b ? packer->parts : 1) * packer->word_size / 4;
    if (!rows_are_dense(along ? &packer->lines : &packer->depths))
        return fetching + 1.5;
    return fetching + words * (along == wants_lines ? 0.2 : 0.45) + packer->cast.op_count * 0.15;
}

static double source_run(const struct packer *packer, int lines, int depth) {
    bool along = runs_along_lines(packer);
    double run = (double)(along ? depth : lines) * packer->lines.size;
    bool rows_adjoin = (double)llabs(along ? packer->lines.row_stride : packer->lines.column_stride) <= run;
    return rows_adjoin ? run * (along ? lines : depth) : run;
}

/* One row of tiles has too little arithmetic to hide the reading of a large b's far rows. */
static bool waits_for_b(const struct search *search, const struct blocking *blocking) {
    const double bytes = (double)blocking->k * (double)blocking->n * blocking->b.lines.size;
    return search->kernel->style == STYLE_OUTER && blocking->b_in_place && !blocking->reduces &&
           blocking->m <= blocking->tile_rows && blocking->k >= 8 * STREAMED_ROWS &&
           bytes > (double)NEAR_BYTES * search->machine->threads;
}

static double chunk_cycles(const struct search *search, const struct blocking *blocking) {
    const struct microkernel *kernel = search->kernel;
    bool is_dot = kernel->style == STYLE_DOT;
    double rows = blocking->block_rows, columns = blocking->block_columns, depth = blocking->chunk_depth;
    double words = padded_words_in(&blocking->a, blocking->chunk_depth);
    double lanes =
        is_dot ? columns
               : (double)round_up((int64_t)blocking->block_columns * blocking->b.parts, kernel->lanes);
    if (kernel->column_rows && blocking->tile_rows == kernel->column_rows)
        lanes = 7; /* what transposing costs as much as */
    double height = (double)round_up(blocking->block_rows, uses_tiles(kernel) ? kernel->lanes
                                                           : is_dot           ? kernel->rows
                                                                              : 2);
    if (kernel->decodes)
        height = rows + DECODING_ROWS * (double)divide_up(blocking->block_rows, kernel->rows);
    double tiles = (double)(divide_up(blocking->block_rows, blocking->tile_rows) *
                            divide_up(blocking->block_columns, blocking->tile_columns));
    if (is_dot)
        words = (double)round_up((int64_t)words, kernel->lanes) + 4 * kernel->lanes;
    double multiplying = height * lanes * words / kernel->speed + tiles * (uses_tiles(kernel) ? 200 : 50);
    double a = reading_cost(search, &blocking->a, blocking->a_in_place, true,
                            source_run(&blocking->a, blocking->strip_rows, blocking->chunk_depth));
    double b_run = source_run(&blocking->b, blocking->block_columns, blocking->chunk_depth);
    double b = reading_cost(search, &blocking->b, blocking->b_in_place, is_dot, b_run);
    if (search->b_is_kept && !blocking->b_in_place)
        b = fmax(0.1, search->byte_cycles) * type_size(kernel->element) * blocking->b.parts *
            blocking->b.parts;
    else if (blocking->reduces && !blocking->b_in_place) /* a search waits for memory while it packs */
        b += 0.3;
    else if (waits_for_b(search, blocking) && !blocking->streams_b)
        b += blocking->b.lines.size * 400 / b_run; /* to start each run */
    double sums = rows * (double)blocking->sums_pitch;
    double spilling = blocking->sums_leave_cache ? sums * 0.06 : 0;
    return multiplying + depth * (rows * a + columns * b) + spilling + (blocking->is_direct ? 50 : 400);
}

/* Sets the deepest chunk whose b and strip of a fit their caches, and what follows from it. */
static void fit_chunk(const struct search *search, struct blocking *blocking) {
    const struct microkernel *kernel = search->kernel;
    const struct packer *a = &blocking->a;
    int64_t word = a->word_size, parts = a->parts;
    int64_t slivers = divide_up(blocking->block_columns, blocking->tile_columns);
    int64_t sliver_row =
        round_up(MIN(blocking->block_columns, blocking->tile_columns) * parts, kernel->lanes) * word;
    /* With few rows b is hardly reused: a shallow chunk stays near the core, and is read in long runs. */
    bool is_shallow = blocking->block_rows <= 64 && (search->b_is_kept || !runs_along_lines(&blocking->b));
    int64_t b_bytes = !is_shallow          ? (parts == 2 ? B_CHUNK_BYTES : 512 * KIB)
                      : uses_tiles(kernel) ? 384 * KIB
                                           : 96 * KIB;
    b_bytes = MIN(b_bytes, search->machine->l2_bytes / 2);
    int64_t words =
        MIN(b_bytes / (slivers * sliver_row), (STRIP_BYTES / blocking->strip_rows - 4 * CACHE_LINE) / word);
    if (uses_tiles(kernel) && slivers > 2)
        words = MIN(words, 256); /* so that a row of tiles of a stays in L1 */
    if (!runs_along_lines(a) && !blocking->a_in_place)
        words = MIN(words, 512);
    if (kernel->decodes) /* its chunks decide its bits, so they must not follow the rows */
        words = MAX_DEPTH;
    int64_t depth = MIN(words * 4 / words_in(a, 4), MAX_DEPTH) / search->depth_grain * search->depth_grain;
    depth = round_up(divide_up(blocking->k, divide_up(blocking->k, MAX(depth, search->depth_grain))),
                     search->depth_grain);
    if (blocking->streams_b)
        depth = STREAMED_ROWS << a->group_shift;
    int64_t named = search->problem->tile_k;
    blocking->chunk_depth = (int)MIN(blocking->k, named % (1 << a->group_shift) ? named : depth);
    blocking->chunks = divide_up(blocking->k, blocking->chunk_depth);
    blocking->a_pitch = round_up(padded_words_in(a, blocking->chunk_depth) * word, CACHE_LINE) | CACHE_LINE;
    blocking->b_pitch = kernel->style == STYLE_DOT ? blocking->a_pitch : sliver_row;
}

static int64_t even_share(int64_t size, int64_t count, int64_t grain) {
    return round_up(divide_up(size, MAX(1, count)), grain);
}

/* Folds have more to do for each strip, and for each run of a row that a transposed one holds. */
static int64_t reducing_strip(const struct blocking *blocking, int64_t row_bytes) {
    if (blocking->transposed)
        return blocking->block_columns < VECTOR_GRAIN ? CROSSING_ROWS : 4 * CROSSING_ROWS;
    return MIN(32 * KIB / row_bytes, 2 * CROSSING_ROWS);
}

static void shape_block(const struct search *search, struct blocking *blocking, int64_t rows) {
    const struct microkernel *kernel = search->kernel;
    int64_t row_bytes = (int64_t)blocking->block_columns * type_size(search->problem->sum_type);
    blocking->block_rows = (int)MIN(rows, blocking->part_rows);
    blocking->sums_pitch =
        row_bytes <= PREFETCH_RUN ? row_bytes : round_up(row_bytes, CACHE_LINE) | CACHE_LINE;

    /* In place, b's rows may be far apart and collide in the cache; AMX's loads want aligned lines of a. */
    bool b_is_compact = (double)llabs(blocking->b.depths.row_stride) * (double)blocking->k <= 32 * KIB ||
                        blocking->n <= blocking->tile_columns || kernel->style == STYLE_DOT;
    blocking->b_in_place =
        can_read_b_in_place(blocking, kernel) && (b_is_compact || rows <= 2 * blocking->tile_rows);
    blocking->a_in_place = can_read_a_in_place(&blocking->a, kernel) &&
                           (!uses_tiles(kernel) || blocking->block_columns <= 2 * blocking->tile_columns);
    blocking->streams_b = waits_for_b(search, blocking) && !search->problem->tile_k &&
                          blocking->block_columns * blocking->b.word_size >= 4 * KIB;

    bool crosses = !blocking->a_in_place && !runs_along_lines(&blocking->a);
    int64_t strip = crosses ? CROSSING_ROWS : MIN(4 * KIB / row_bytes + 1, CROSSING_ROWS / 2);
    const bool is_small = MAX(blocking->m, MAX(blocking->n, blocking->k) / 2) <= SMALL_ROWS;
    if (is_small && (search->sums_are_d || blocking->rounds_sums))
        strip = SMALL_ROWS;
    if (blocking->reduces)
        strip = MAX(strip, reducing_strip(blocking, row_bytes));
    strip = MIN(round_up(strip, blocking->tile_rows),
                MAX(1, STRIP_BYTES / blocking->sums_pitch / blocking->tile_rows) * blocking->tile_rows);
    /* A short last strip would have too little time to prefetch for the next. */
    if (crosses)
        strip = even_share(blocking->block_rows, divide_up(blocking->block_rows, strip), blocking->tile_rows);
    blocking->strip_rows = (int)MIN(kernel->decodes ? kernel->rows : strip, blocking->block_rows);
    fit_chunk(search, blocking);
    blocking->sums_leave_cache =
        blocking->chunks > 1 && blocking->block_rows * blocking->sums_pitch > search->machine->l2_bytes / 2;
    count_blocks(blocking, search->problem);
    blocking->is_direct = search->sums_are_d && !kernel->decodes && blocking->a_in_place &&
                          blocking->b_in_place && blocking->blocks == search->problem->batch_count &&
                          blocking->chunks == 1 && is_whole_words(&blocking->a, 0, blocking->chunk_depth);
}

static double output_cycles(const struct search *search, const struct blocking *blocking) {
    return blocking->block_rows * (blocking->block_columns * search->output_cost +
                                   (blocking->reduces && blocking->block_columns >= VECTOR_GRAIN ? 60 : 10));
}

static double block_cycles(const struct search *search, const struct blocking *blocking) {
    return chunk_cycles(search, blocking) * (double)blocking->chunks + output_cycles(search, blocking);
}

/* Where two threads write the halves of short rows of d, the cache lines at the seams pass to and fro. */
static double seam_cycles(const struct search *search, const struct blocking *blocking, int threads) {
    const ptrdiff_t pitch = layout_of_d(search->problem, blocking->transposed).row_stride;
    const bool has_seams = blocking->column_blocks > 1 && blocking->blocks / blocking->row_blocks <= threads;
    const bool splits_lines = pitch % CACHE_LINE && llabs(pitch) < 8 * CACHE_LINE;
    return has_seams && splits_lines && search->sums_are_d && search->kernel->style == STYLE_OUTER
               ? 400.0 * blocking->block_rows
               : 0;
}

static void consider(struct search *search, struct blocking *blocking, int threads, int64_t k_parts) {
    double sums = (double)blocking->block_rows * (double)blocking->sums_pitch;
    blocking->k_parts = search->keeps_order ? 1 : (int)MIN(k_parts, blocking->chunks);
    if (blocking->transposed && blocking->block_columns > search->most_held_rows)
        return;
    if (blocking->chunks > 1 && sums > SUMS_BYTES)
        return;
    if (blocking->k_parts > 1 && sums * (double)blocking->blocks * blocking->k_parts > MAX_SHARED_BYTES)
        return;
    /* Complex b doubles in packing, and is measurably better off in a narrow chunk than in a shallow one. */
    if (blocking->b.parts == 2 && blocking->chunks > 1 && blocking->chunk_depth < COMPLEX_DEPTH &&
        blocking->block_columns > 2 * blocking->tile_columns && !search->needs_whole_parts)
        return;
    double adding = blocking->k_parts > 1 ? 0.3 * sums * blocking->k_parts * blocking->k_parts : 0;
    schedule_items(blocking, block_cycles(search, blocking) + adding + seam_cycles(search, blocking, threads),
                   threads);
    if (blocking->schedule.seconds < search->best.schedule.seconds)
        search->best = *blocking;
}

/* With the block's columns settled: the tallest block that fits, and the heights that even out the threads.
 */
static void try_heights(struct search *search, struct blocking *blocking) {
    int64_t tile = blocking->tile_rows, m = blocking->part_rows, rows = MIN(m, MIB);
    shape_block(search, blocking, rows);
    double pass_cycles = chunk_cycles(search, blocking) + output_cycles(search, blocking);
    int64_t limit = (int64_t)((double)rows * fmin(1, PASS_CYCLES / pass_cycles));
    if (blocking->chunks > 1)
        limit = MIN(limit, SUMS_BYTES / blocking->sums_pitch);
    if (!blocking->transposed)
        limit = MIN(limit, search->most_held_rows);
    int64_t fewest = limit >= m ? 1 : divide_up(m, MAX(limit / tile, 1) * tile);
    shape_block(search, blocking, even_share(m, fewest, tile));

    int threads = threads_for(search->machine, block_cycles(search, blocking) * (double)blocking->blocks);
    consider(search, blocking, threads, 1);
    if (blocking->blocks < threads)
        consider(search, blocking, threads, threads / blocking->blocks);
    if (blocking->blocks < threads && blocking->streams_b) /* so that others can help a slow thread */
        consider(search, blocking, threads, 2 * threads / blocking->blocks);
    if (blocking->reduces && blocking->transposed)
        return; /* one thread has all of a part's blocks, however many */
    int64_t others = blocking->column_blocks / blocking->blocks_per_part * search->problem->batch_count;
    int64_t rounds = divide_up(MIN(blocking->blocks / blocking->blocks_per_part, MIB), threads),
            tried = fewest;
    for (int extra = 0; extra < 5; extra++) {
        int64_t count = extra < 4 ? (rounds + extra) * threads / others : 2 * MIN(fewest, MIB);
        if (count <= tried)
            continue;
        tried = count;
        shape_block(search, blocking, even_share(m, count, tile));
        consider(search, blocking, threads, 1);
    }
}

struct layout layout_of_d(const struct problem *problem, bool transposed) {
    struct layout d = layout_of(&problem->operands[SLOT_D], transposed);
    if ((transposed ? problem->m : problem->n) == 1)
        d.column_stride = d.size;
    return d;
}

static bool stores_directly(const struct problem *problem, bool transposed) {
    struct layout d = layout_of_d(problem, transposed);
    return problem->shortcut == SHORTCUT_SCALE && rows_are_dense(&d);
}

/* In a block, where each is so many words wide. */
static int64_t most_slivers(const struct microkernel *kernel, int words) {
    int64_t sliver_row = round_up(words, kernel->lanes) * word_size(kernel);
    if (kernel->style == STYLE_DOT)
        return kernel->decodes ? 256 / kernel->columns : 4;
    return (uses_tiles(kernel) ? 4 * KIB : MAX_B_ROW) / MAX(1, sliver_row);
}

int64_t widest_block(const struct microkernel *kernel, const struct problem *problem) {
    int64_t columns = most_slivers(kernel, kernel->columns) * kernel->columns;
    int64_t affordable = (int64_t)(PASS_CYCLES / program_cost(problem, false) / kernel->rows);
    return MIN(type_is_complex(problem->sum_type) ? columns / 2 : columns, affordable);
}

static void try_orientation(struct search *search, const struct engine *engine, bool transposed) {
    const struct problem *problem = search->problem;
    const struct microkernel *kernel = search->kernel;
    struct blocking blocking = oriented_blocking(problem, transposed);
    blocking.k = problem->k;
    blocking.scaled_run = scaled_run(kernel, problem);
    blocking.a = packer_for(engine, problem, transposed, false);
    blocking.b = packer_for(engine, problem, transposed, true);
    int tiles = uses_tiles(kernel) ? 2 : 1;
    blocking.tile_rows = problem->tile_m ? tiles * (int)problem->tile_m : kernel->rows;
    if (kernel->column_rows && !problem->tile_m && blocking.n * blocking.b.parts == 1 &&
        rows_are_dense(&blocking.a.lines) && blocking.k >= VECTOR_GRAIN)
        blocking.tile_rows = kernel->column_rows;
    blocking.tile_columns =
        problem->tile_n ? tiles * (int)problem->tile_n : kernel->columns / blocking.b.parts;
    search->depth_grain = uses_tiles(kernel) ? blocking.a.word_grain << blocking.a.group_shift : VECTOR_GRAIN;
    if (is_scaled(problem) || kernel->decodes)
        search->depth_grain = kernel->decodes || blocking.scaled_run ? LONGEST_RUN : 2 * SMALLEST_GROUP;
    const bool is_stored = stores_directly(problem, transposed);
    const jm_type output = problem->operands[SLOT_D].type;
    blocking.rounds_sums = is_stored && output == JM_BF16 && kernel->rounds &&
                           blocking.tile_rows <= kernel->rows && !blocking.scaled_run;
    search->output_cost = !is_stored ? program_cost(problem, transposed)
                          : output == problem->sum_type || blocking.rounds_sums ? 0.2
                                                                                : 0.3;
    if (transposed && blocking.reduces && outline_of(problem).has_top)
        search->output_cost += 1.5; /* to turn the sums back */
    search->sums_are_d = is_stored && output == problem->sum_type;

    int64_t widest = most_slivers(kernel, blocking.tile_columns * blocking.b.parts);
    /* With a costly program, even one row of tiles may be too long a pass. */
    double tile_cycles = search->output_cost * blocking.tile_rows * blocking.tile_columns;
    widest = MAX(1, (int64_t)fmin((double)widest, PASS_CYCLES / tile_cycles));
    const int64_t n = blocking.part_columns;
    if (search->needs_whole_parts)
        widest = divide_up(n, blocking.tile_columns);
    for (int64_t slivers = search->needs_whole_parts ? widest : 1;;
         slivers = MIN(slivers + MAX(1, slivers / (slivers % 3 ? 2 : 3)), widest)) {
        int64_t count = divide_up(n, slivers * blocking.tile_columns);
        blocking.block_columns = (int)MIN(n, even_share(n, count, blocking.tile_columns));
        try_heights(search, &blocking);
        if (count == 1 || slivers == widest)
            break;
    }
}

/* Changing AMX's configuration takes longer than a short tile, so edges are padded where there is room. */
static void choose_padding(struct blocking *blocking, const struct microkernel *kernel,
                           const struct problem *problem) {
    const int64_t rows = round_up(blocking->strip_rows, kernel->lanes);
    const ptrdiff_t pitch =
        MAX(blocking->sums_pitch, round_up(blocking->block_columns, kernel->lanes) * word_size(kernel));
    blocking->pads_tiles = kernel->style == STYLE_TILES && !problem->tile_m && !blocking->scaled_run &&
                           blocking->chunks == 1 && MAX(blocking->k, blocking->n) <= LONGEST_PADDED_SIDE &&
                           !blocking->reduces && !blocking->b_in_place && !blocking->is_direct &&
                           (blocking->m % kernel->lanes || blocking->n % kernel->lanes) &&
                           MAX(blocking->m, blocking->n) > blocking->tile_rows &&
                           rows * MAX(pitch, blocking->a_pitch) <= STRIP_BYTES;
    if (!blocking->pads_tiles)
        return;
    blocking->sums_pitch = pitch;
    blocking->a_in_place &= blocking->m % kernel->lanes == 0;
}

/* What the back end must provide for the chosen blocking. */
static void set_needs(struct blocking *blocking, const struct microkernel *kernel,
                      const struct problem *problem) {
    struct schedule *schedule = &blocking->schedule;
    schedule->needs_sums = blocking->chunks > 1 && blocking->k_parts == 1;
    if (blocking->k_parts > 1) {
        schedule->shared_bytes = (size_t)(schedule->items * part_bytes_of(blocking));
        schedule->counters = blocking->blocks;
    }
    bool is_index = blocking->reduces &&
                    (double)blocking->k * (double)blocking->n * blocking->b.lines.size > LARGEST_KEPT_INDEX;
    if (!blocking->b_in_place && kernel->style != STYLE_DOT && !is_index && !blocking->b.decodes)
        size_kept_packing(blocking, problem);
}

/* Most kernels carry each sum along K from first to last, whatever the chunks. Transposing changes only which
 * of two NaNs survives. */
static uint32_t sum_order_of(const struct blocking *blocking, const struct microkernel *kernel) {
    bool chunks_matter = kernel->style == STYLE_DOT || kernel->style == STYLE_SPLIT;
    return blocking->k_parts > 1 ? 0
                                 : 1 + blocking->transposed + 2 * (chunks_matter ? blocking->chunk_depth : 0);
}

bool has_weights(const struct problem *problem) {
    const double bytes = (double)problem->k * (double)problem->n * type_size(problem->operands[SLOT_B].type);
    const bool is_index = problem->program->reduction_count && bytes > LARGEST_KEPT_INDEX;
    /* A narrow and very deep one needs threads to share its K. */
    return problem->operands[SLOT_B].on_device && !differs_by_batch(problem, SLOT_B) && problem->n >= 64 &&
           problem->k / 64 <= problem->n && !is_index;
}

/* Many cores together can ask more of L3 and memory than they give, so large factors should be read fewer
 * times. AMX's measured speed already allows for that. */
static double byte_cycles_of(const struct microkernel *kernel, const struct machine *machine,
                             const struct problem *problem) {
    const double bytes = (double)problem->k * ((double)problem->m + (double)problem->n) *
                         type_size(problem->operands[SLOT_B].type);
    const bool is_shared = !uses_tiles(kernel) && bytes > 2.0 * (double)machine->l2_bytes;
    return 0.04 * (is_shared ? fmin(fmax(1, machine->threads / 5.0), 4) : 1);
}

void block_product(struct blocking *blocking, const struct engine *engine, const struct machine *machine,
                   const struct problem *problem) {
    struct search search = {.problem = problem, .kernel = engine->microkernel, .machine = machine};
    search.best.schedule.seconds = INFINITY;
    search.most_held_rows = most_held_rows(machine, problem);
    const bool reduces = problem->program->reduction_count;
    search.needs_whole_parts = reduces && outline_of(problem).stage_count > 1;
    search.keeps_order = reduces || has_weights(problem);
    search.byte_cycles = byte_cycles_of(search.kernel, machine, problem);
    const bool decodes_b = is_decoded(search.kernel, problem, SLOT_B);
    search.b_is_kept = has_weights(problem) && !decodes_b;
    try_orientation(&search, engine, false);
    /* Transposed, a complex product adds in another order, and a reduced row's bits must not depend on m. */
    if (!problem->tile_m && !search.needs_whole_parts && !search.b_is_kept && !decodes_b &&
        !is_scaled(problem) && !(reduces && type_is_complex(problem->sum_type)))
        try_orientation(&search, engine, true);
    *blocking = search.best;
    choose_padding(blocking, search.kernel, problem);
    choose_prefetching(blocking, search.kernel, machine, problem);
    set_needs(blocking, search.kernel, problem);
    blocking->schedule.sum_order = reduces ? 1 : sum_order_of(blocking, search.kernel);
}
