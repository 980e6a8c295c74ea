/* What a running kernel may ask of the emulator. A shared address holds its block's rank above RANK_SHIFT. */
#pragma once

#include "tests/cuda/emulator/emulator.h"

enum { LANES = 32, RANK_SHIFT = 24, POISON = 0xff };

/* threads.c */

struct identity {
    struct extent thread, block;
    unsigned index, lane, warp, rank; /* the first three within the block, and the block's in the cluster */
    const struct emulated_launch *launch;
};

extern const struct identity *self;

__attribute__((noreturn, format(printf, 1, 2))) void emulator_fail(const char *format, ...);

/* Lets others run. If no thread calls note_progress() in the meantime, that is a deadlock. */
void stall(const char *reason);
void note_progress(void);

/* Waits for the mask's lanes. One of them calls `act` with the `operands` of each, or NULL for the absent. */
void warp_meet(uint32_t mask, void (*act)(void *const lanes[LANES]), void *operands);

/* A `count` of 0 means all threads that have not ended. Returns the sum of their votes. */
unsigned block_barrier(unsigned number, unsigned count, bool waits, bool vote);
void cluster_arrive(void);
void cluster_wait(void);

char *dynamic_shared(void);
char *static_shared(const void *key, uint32_t size, uint32_t alignment);
uint32_t shared_address_of(const void *pointer);

/* Fails unless a running block has these bytes, and they are aligned. */
char *shared_at(uint32_t address, uint32_t size, uint32_t alignment);

/* copies.c */

void copy_async(uint32_t to, const void *from, uint32_t size, uint32_t bytes_read);
void copy_commit(void);
void copy_wait(unsigned pending_groups);

void mbarrier_init(uint32_t barrier, uint32_t arrivals);
void mbarrier_arrive(uint32_t barrier, uint32_t expected_bytes);
bool mbarrier_try_wait(uint32_t barrier, uint32_t parity);

/* What the emulator keeps in a CUtensorMap. */
struct tensor_map {
    char *data;
    uint64_t sizes[3], pitches[2];
    uint32_t box[3], element_size, swizzle_bytes;
    bool rounds_to_tf32;
};

void tensor_load(uint32_t to, const struct tensor_map *map, const int32_t corner[3], uint32_t barrier);
void tensor_store(uint32_t from, const struct tensor_map *map, const int32_t corner[3]);

/* Forgets what is in flight, and returns whether a load by TMA was. */
bool copies_reset(void);

static inline uint32_t swizzle(uint32_t address, uint32_t line_bytes) {
    return line_bytes ? address ^ (address >> 7 & (line_bytes / 16 - 1)) << 4 : address;
}

/* matrices.c. `opcode` is the instruction's whole name, and `registers` point to a vector operand's. */

void move_matrices(const char *opcode, void *const *registers, int count, uint32_t line);
void mma_sync(const char *opcode, void *const *d, void *const *a, void *const *b, void *const *c);

struct wgmma_operands {
    const char *opcode;
    void *const *sums;
    uint64_t descriptors[2];
    bool adds, transposed[2];
    void *const *a; /* its registers, or NULL if it has a descriptor */
};

void wgmma_start(const struct wgmma_operands *operands);
void wgmma_end_group(void);
void wgmma_await(unsigned pending_groups);

/* Forgets what is in flight, and returns whether anything was. */
bool matrices_reset(void);
