/* Device memory, from the pool, and the pinning of host buffers. */
#pragma once

#include "server/backends/cuda/device.h"

/* Pinning holds up launches, so a buffer is pinned a section at a time, and only where jobs touch it.
 * One copy may not cross from a section to the next. */
#define SECTION_BYTES (8 * MIB)

/* The contents are whatever was there before. `purpose` completes "needed for". */
jm_status memory_allocate(uint64_t size, enum stream_role role, const char *purpose, char **address,
                          struct failure *failure);

/* For the worker's own use, for as long as the device is open. */
jm_status memory_allocate_zeroed(uint64_t size, const char *purpose, char **address, struct failure *failure);

jm_status memory_acquire(struct memory *memory, struct failure *failure);
void memory_release(struct memory *memory);

/* The back end's transfer(), after memory_open. */
jm_status memory_open(struct failure *failure);
jm_status memory_transfer(char *on_device, char *on_host, uint64_t size, bool uploads,
                          struct failure *failure);

/* Changes whenever a buffer is allocated or pinned. CUDA does not promise a running kernel such memory, and
 * compute-sanitizer refuses it. */
uint64_t memory_generation(void);

/* Counts bytes that the feeder is about to move. A buffer that has moved little is copied instead. */
bool memory_deserves_pinning(struct memory *memory, uint64_t bytes);

/* Likewise for the event loop's copies. Each memory_pin() starts this count again, so that scattered outputs
 * pin no more than a few times their size. */
void memory_count_copied(struct memory *memory, uint64_t bytes);
bool memory_is_often_copied(const struct memory *memory);

/* The bytes from `first` up to `end`, in a host buffer. Only the feeder pins, and the driver may refuse. */
bool memory_is_pinned(const struct memory *memory, const char *first, const char *end);
bool memory_pin(struct memory *memory, const char *first, const char *end);
