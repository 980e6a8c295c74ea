/* Presents a product's operands to a tiled kernel: as they lie if it can read them so, and else repacked. */
#pragma once

#include "kernels/cuda/abi/tiling.h"
#include "kernels/cuda/host/family.h"

/* The real elements that an engine reads. */
struct format {
    uint8_t size;        /* in bytes; a split element takes 8 */
    bool split, widened; /* see enum repack_mode */
    bool whole_words;    /* each line must be a multiple of 16 bytes long */
    bool any_layout[2];  /* a's, or b's, need not be contiguous along K */
};

enum layout_kind { LAYOUT_ALONG_K, LAYOUT_TRANSPOSED, LAYOUT_REPACKED };

/* How many reals make one element: 2 if the product is complex. */
static inline int reals_of(const struct problem *problem) {
    return type_is_complex(problem->sum_type) ? 2 : 1;
}

/* In bytes, as the engine sees K. */
int64_t depth_of(const struct problem *problem, struct format format);

/* Those of an operand's elements, counting each broadcast one once. */
double distinct_bytes(const struct problem *problem, int slot);

/* The time that device memory needs for them all, for kernels whose own model counts only instructions. */
double traffic_seconds(const struct gpu *gpu, const struct problem *problem);

/* `slot` is SLOT_A or SLOT_B. If the answer is to repack, `why` gets a phrase that follows the name. */
enum layout_kind layout_kind_of(const struct problem *problem, int slot, struct format format,
                                const char **why);

uint64_t repacked_bytes(const struct problem *problem, int slot, struct format format);

/* If the layouts say to repack, adds that kernel's entry, time and workspace to the choice. */
void add_repacking(const struct gpu *gpu, const struct problem *problem, struct format format,
                   const uint8_t layouts[2], struct choice *choice);

/* How Hopper's epilogue would send the result, and the layout that it would use but for its data. */
enum store_method store_method_of(const struct problem *problem, struct operand_layout *layout);

/* Describes a and b, and launches `function` to repack them into `workspace` if the layouts say so. */
CUresult prepare_factors(const struct launch *launch, struct format format, const uint8_t layouts[2],
                         CUfunction function, char *workspace, struct tiling *tiling);
