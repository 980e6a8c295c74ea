/* What a translated module calls, besides emulate_access. `site` numbers the call within the module. */
#pragma once

#include "tests/ze/driver/driver.h"

uint64_t emulate_get_group_id(int dimension);
uint64_t emulate_get_local_id(int dimension);
uint64_t emulate_get_local_size(int dimension);
uint64_t emulate_get_global_id(int dimension);
uint64_t emulate_get_global_size(int dimension);
uint32_t emulate_get_sub_group_id(void);
uint32_t emulate_get_sub_group_local_id(void);
void emulate_barrier(int site);

enum dpas_type { DPAS_BF16, DPAS_F16, DPAS_I8, DPAS_U8 };

/* Eight rows. `a_bytes` is a lane's share of one row of a. The result replaces `sums`. */
void emulate_dpas(int site, enum dpas_type a_type, enum dpas_type b_type, int a_bytes, const void *a,
                  const void *b, void *sums);

enum block_operation { BLOCK_READ, BLOCK_READ_TRANSFORM, BLOCK_READ_TRANSPOSE, BLOCK_WRITE, BLOCK_PREFETCH };

void emulate_block(int site, enum block_operation operation, int size, int rows, int cols, uint64_t base,
                   int width, int height, int pitch, int x, int y, void *data);
