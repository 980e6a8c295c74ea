/* Compiling that no job waits for. Any thread may call these, and none blocks. */
#pragma once

#include "server/backends/cuda/jit/modules.h"

struct order;

jm_status orders_open(struct failure *failure);
void orders_close(void);

/* Equal compilations share one order. Those that are needed go before those that only may be. NULL if out of
 * memory. */
struct order *order_place(const struct compilation *compilation, bool is_needed);

/* A slice was interpreted for want of it. Programs in steady use go first, so that one client's flood of new
 * ones does not keep another's slow. */
void order_note_use(struct order *order);

/* NULL until it is loaded, and for ever if that failed. It stays loaded until the order is released. */
CUfunction order_function(const struct order *order);

/* Both take NULL. An order that nobody holds is dropped, unless it has begun. The bytes are one holder's. */
void order_release(struct order *order);
size_t order_bytes(const struct order *order);
