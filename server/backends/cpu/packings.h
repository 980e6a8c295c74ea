/* Packed forms of device buffers, kept for as long as the buffer is unchanged. */
#pragma once

#include "kernels/cpu/driver.h"
#include "server/worker/backend.h"

void packings_open(uint64_t budget_bytes);

/* NULL the first time that an operand is seen, since many are used only once, or if there is no room. */
char *packings_borrow(const struct task *task);
void packings_return(const char *packing);

/* Drops what was made from this memory. Any thread may call it. */
void packings_drop(const struct memory *memory);
