/* Threads as fibers, their barriers, and shared memory. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks, and swapcontext makes a system call */

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "kernels/reference/random.h"
#include "proto/arithmetic.h"
#include "tests/cuda/emulator/machine.h"

enum { MOST_THREADS = 1024, MOST_BLOCKS = 16, BARRIERS = 16, MOST_STATICS = 64, STACK_BYTES = 256 << 10 };
enum { FIRST_SHARED = 1024, MOST_SHARED = 227 << 10, GUARD_BYTES = 4096 };

struct fiber {
    struct identity identity;
    jmp_buf context;
    bool exists;
    const char *reason; /* for its last stall */
    unsigned cluster_phase;

    /* While it is in warp_meet(). */
    uint32_t mask;
    void (*act)(void *const lanes[LANES]);
    void *operands;
};

struct barrier {
    unsigned arrived, phase, votes, last_votes;
};

struct block {
    struct fiber fibers[MOST_THREADS];
    uint32_t running[MOST_THREADS / LANES], meeting[MOST_THREADS / LANES]; /* lanes of each warp */
    unsigned running_count;
    struct barrier barriers[BARRIERS];
};

const struct identity *self;

static struct block blocks[MOST_BLOCKS];
static struct fiber *current;
static struct barrier cluster_barrier;
static unsigned running_count;
static uint64_t progress, draws;
static jmp_buf scheduler, failed;
static char complaint[512];

static char *shared_memory, *stacks;
static uint32_t shared_end;
static struct {
    const void *key;
    uint32_t offset;
} statics[MOST_STATICS];

void emulator_fail(const char *format, ...) {
    int used = snprintf(complaint, sizeof complaint, "block %u, thread %u: ", self->block.x, self->index);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint + used, sizeof complaint - used, format, arguments);
    va_end(arguments);
    _longjmp(failed, 1);
}

void note_progress(void) {
    progress++;
}

void stall(const char *reason) {
    current->reason = reason;
    if (!_setjmp(current->context))
        _longjmp(scheduler, 1);
}

static void try_to_meet(struct block *block) {
    struct fiber *lanes = current - self->lane;
    uint32_t present = current->mask & block->running[self->warp];
    if (present & ~block->meeting[self->warp])
        return;
    void *operands[LANES] = {0};
    for (int lane = 0; lane < LANES; lane++) {
        if (!(present >> lane & 1))
            continue;
        if (lanes[lane].mask != current->mask || lanes[lane].act != current->act)
            return;
        operands[lane] = lanes[lane].operands;
    }
    if (current->act)
        current->act(operands);
    block->meeting[self->warp] &= ~present;
}

void warp_meet(uint32_t mask, void (*act)(void *const lanes[LANES]), void *operands) {
    struct block *block = &blocks[self->rank];
    if (!(mask >> self->lane & 1))
        emulator_fail("the mask %#x leaves out its own lane", mask);
    current->mask = mask;
    current->act = act;
    current->operands = operands;
    block->meeting[self->warp] |= 1U << self->lane;
    note_progress();
    while (block->meeting[self->warp] >> self->lane & 1) {
        try_to_meet(block);
        stall("the rest of its warp");
    }
    note_progress();
}

static void end_phase_if_due(struct barrier *barrier, unsigned count) {
    if (barrier->arrived >= count)
        *barrier = (struct barrier){.phase = barrier->phase + 1, .last_votes = barrier->votes};
}

static unsigned arrive(struct barrier *barrier, unsigned count, bool vote) {
    unsigned phase = barrier->phase;
    barrier->arrived++;
    barrier->votes += vote;
    end_phase_if_due(barrier, count);
    note_progress();
    return phase;
}

/* `count` may fall meanwhile, as threads end. */
static void await_phase(struct barrier *barrier, unsigned phase, const unsigned *count, const char *reason) {
    while (barrier->phase == phase) {
        end_phase_if_due(barrier, *count);
        if (barrier->phase == phase)
            stall(reason);
    }
    note_progress();
}

unsigned block_barrier(unsigned number, unsigned count, bool waits, bool vote) {
    if (number >= BARRIERS || count % LANES)
        emulator_fail("there is no barrier %u for %u threads", number, count);
    struct barrier *barrier = &blocks[self->rank].barriers[number];
    const unsigned *needed = count ? &count : &blocks[self->rank].running_count;
    unsigned phase = arrive(barrier, *needed, vote);
    if (waits)
        await_phase(barrier, phase, needed, "its block's barrier");
    return barrier->last_votes;
}

void cluster_arrive(void) {
    current->cluster_phase = arrive(&cluster_barrier, running_count, false);
}

void cluster_wait(void) {
    await_phase(&cluster_barrier, current->cluster_phase, &running_count, "its cluster's barrier");
}

char *dynamic_shared(void) {
    return shared_memory + (self->rank << RANK_SHIFT) + FIRST_SHARED;
}

char *static_shared(const void *key, uint32_t size, uint32_t alignment) {
    int i = 0;
    while (i < MOST_STATICS - 1 && statics[i].key && statics[i].key != key)
        i++;
    if (statics[i].key != key) {
        statics[i].key = key;
        statics[i].offset = round_up(shared_end, alignment);
        shared_end = statics[i].offset + size;
        if (i == MOST_STATICS - 1 || shared_end > FIRST_SHARED + MOST_SHARED)
            emulator_fail("too much shared memory");
    }
    return dynamic_shared() - FIRST_SHARED + statics[i].offset;
}

uint32_t shared_address_of(const void *pointer) {
    return (uint32_t)((const char *)pointer - shared_memory);
}

char *shared_at(uint32_t address, uint32_t size, uint32_t alignment) {
    uint32_t rank = address >> RANK_SHIFT, offset = address - (rank << RANK_SHIFT);
    if (rank >= self->launch->cluster || offset < FIRST_SHARED || offset + size > shared_end ||
        offset % alignment)
        emulator_fail("%u bytes at %#x are outside shared memory, or not aligned", size, address);
    if (!blocks[rank].running_count)
        emulator_fail("the shared address %#x is in a block that has ended", address);
    return shared_memory + address;
}

static void run_fiber(void) {
    for (;;) {
        self->launch->kernel->call(self->launch->parameters);
        blocks[self->rank].running[self->warp] &= ~(1U << self->lane);
        blocks[self->rank].running_count--;
        running_count--;
        note_progress();
        stall("nothing");
    }
}

static void resume(struct fiber *fiber) {
    current = fiber;
    self = &fiber->identity;
    if (_setjmp(scheduler))
        return;
    if (current->exists)
        _longjmp(current->context, 1);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks + (size_t)(self->rank * MOST_THREADS + self->index) * STACK_BYTES;
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, run_fiber, 0);
    current->exists = true;
    setcontext(&start);
}

static void run_warp(struct block *block, unsigned warp) {
    for (uint64_t before = progress - 1; before != progress;) {
        before = progress;
        unsigned order = random_bits(0, draws++) % LANES;
        for (unsigned i = 0; i < LANES; i++)
            if (block->running[warp] >> (i ^ order) & 1)
                resume(&block->fibers[warp * LANES + (i ^ order)]);
    }
}

static struct extent place_in(struct extent extent, uint64_t index) {
    return (struct extent){index % extent.x, index / extent.x % extent.y, index / extent.x / extent.y};
}

static uint64_t volume(struct extent extent) {
    return (uint64_t)extent.x * extent.y * extent.z;
}

static void start_block(const struct emulated_launch *launch, uint64_t index) {
    unsigned rank = index % launch->cluster;
    struct block *block = &blocks[rank];
    memset(block->running, 0, sizeof *block - offsetof(struct block, running));
    memset(shared_memory + (rank << RANK_SHIFT), POISON, FIRST_SHARED + MOST_SHARED + GUARD_BYTES);
    for (unsigned i = 0; i < volume(launch->block); i++, block->running_count++, running_count++) {
        block->fibers[i].identity = (struct identity){
            place_in(launch->block, i), place_in(launch->grid, index), i, i % LANES, i / LANES, rank, launch};
        block->running[i / LANES] |= 1U << i % LANES;
    }
}

static void check_ending(unsigned cluster) {
    for (unsigned rank = 0; rank < cluster; rank++)
        for (uint32_t i = shared_end; i < shared_end + GUARD_BYTES; i++)
            if (shared_memory[(rank << RANK_SHIFT) + i] != (char)POISON)
                emulator_fail("something was written past the end of shared memory");
    if (copies_reset() || matrices_reset())
        emulator_fail("the kernel ended without waiting for a copy or a product");
}

static void run_cluster(const struct emulated_launch *launch, uint64_t first_block) {
    running_count = 0;
    cluster_barrier = (struct barrier){0};
    for (unsigned rank = 0; rank < launch->cluster; rank++)
        start_block(launch, first_block + rank);
    unsigned warps = divide_up((int64_t)volume(launch->block), LANES), all = warps * launch->cluster;
    while (running_count) {
        uint64_t before = progress, order = random_bits(0, draws++);
        for (unsigned i = 0; i < all; i++) {
            unsigned turn = (order / 2 % all + (order % 2 ? i : all - i)) % all;
            run_warp(&blocks[turn / warps], turn % warps);
        }
        if (progress == before)
            emulator_fail("deadlock, while it waits for %s", current->reason);
    }
    check_ending(launch->cluster);
}

static char *reserve(size_t size) {
    char *start =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

const char *emulate(const struct emulated_launch *launch) {
    if (!volume(launch->grid) || !volume(launch->block) || volume(launch->block) > MOST_THREADS ||
        launch->cluster > MOST_BLOCKS || launch->grid.x % launch->cluster ||
        launch->shared_bytes > MOST_SHARED)
        return "no GPU takes a launch of this size";
    shared_memory = shared_memory ? shared_memory : reserve((size_t)MOST_BLOCKS << RANK_SHIFT);
    stacks = stacks ? stacks : reserve((size_t)MOST_BLOCKS * MOST_THREADS * STACK_BYTES);
    if (!shared_memory || !stacks)
        return "out of memory";
    if (_setjmp(failed)) {
        for (int i = 0; i < MOST_BLOCKS * MOST_THREADS; i++)
            blocks[i / MOST_THREADS].fibers[i % MOST_THREADS].exists = false;
        copies_reset();
        matrices_reset();
        return complaint;
    }
    memset(statics, 0, sizeof statics);
    shared_end = FIRST_SHARED + launch->shared_bytes;
    for (uint64_t first = 0; first < volume(launch->grid); first += launch->cluster)
        run_cluster(launch, first);
    return NULL;
}
