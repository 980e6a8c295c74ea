/* A Level Zero driver for tests. It loads under the real loader, poses as an Intel GPU, and runs the SPIR-V
 * that it is given on the CPU. Where hardware would misbehave in silence, it ends the process.
 *
 *   ZE_TEST_POSE    dg2, pvc, pvc_vg, bmg or tgl; several, with commas, make several devices
 *   ZE_TEST_FAULT   a file that, while it exists, holds "FUNCTION RESULT SKIP": after SKIP more calls, the
 *                   function fails with that hexadecimal result and the file is removed
 *   ZE_TEST_BAD_XMX if set, DPAS gives wrong sums
 *   ZE_TEST_MODULES a file that gets a line "NAME|FLAGS|ID:VALUE ..." for each module that is built */
#pragma once

#include <level_zero/ze_ddi.h>
#include <stdbool.h>

enum { REJECTED_STATUS = 70 };

/* Prints the broken rule and exits with REJECTED_STATUS. */
__attribute__((format(printf, 1, 2))) _Noreturn void reject(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : reject(__VA_ARGS__))
#define REQUIRE_STYPE(pointer, name) \
    REQUIRE((pointer)->stype == ZE_STRUCTURE_TYPE_##name, "%s: the stype is not " #name, __func__)

/* Starts an entry point: holds the driver's one lock until it returns, and returns any injected fault. */
#define ENTER(function)                                                   \
    __attribute__((cleanup(leave))) ze_result_t fault = enter(#function); \
    if (fault)                                                            \
    return fault
ze_result_t enter(const char *function);
void leave(const ze_result_t *fault);

/* A handle is an object's address. Objects start zeroed. */
enum kind { DRIVER, DEVICE, CONTEXT, LIST, POOL, EVENT, MODULE, KERNEL, ALLOCATION };
void *object_create(enum kind kind, size_t size);
void *object_of(enum kind kind, const void *handle);
void object_destroy(enum kind kind, void *handle);
void *object_after(enum kind kind, const void *object); /* the first after NULL */

struct pose {
    const char *name;
    uint32_t pci_id, ip_version; /* no version: an old driver, which lists no extension */
    uint32_t lanes;              /* the smallest sub-group */
    bool xmx, block_io, fp64;
};

const struct pose *pose_of(ze_device_handle_t device);
#define MEMORY_BYTES (UINT64_C(16) << 30)
#define ALLOCATION_LIMIT ((UINT64_C(4) << 30) - 8192)

enum { MAX_CONSTANTS = 128, MAX_ITEMS = 256 };

/* What translate.py exports from a module, as `image`. */
struct image {
    void (*run)(uint64_t argument);
    uint64_t *constants;
    const uint8_t *has_constant;
    uint32_t items, lanes; /* the required sizes of group and sub-group, or 0 */
    uint32_t fp64, block_io;
};

struct module {
    const struct pose *pose;
    const struct image *image;
    bool reaches_past_4gib;
    uint64_t constants[MAX_CONSTANTS];
};

struct kernel {
    const struct module *module;
    uint32_t items;
    uint64_t argument;
    bool indirect_access;
};

/* The host address of device memory, pinned memory or, for a copy, any other. Device addresses fault if used
 * directly. */
char *copy_address(const void *address, uint64_t size);

/* The running kernel's way to memory. */
char *emulate_access(uint64_t address, uint64_t size, uint64_t alignment);
void forget_recent_accesses(void);

extern const struct kernel *running;
void execute(const struct kernel *kernel, ze_group_count_t groups);

/* Does a sub-group's operation, given each lane's request. */
typedef void collective(void *const *requests, int lanes);

/* Returns once every lane has come to the same call, and the operation is done. */
void join_sub_group(int site, collective *operation, void *request);
