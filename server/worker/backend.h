/* What a back end gives the worker, and what the worker gives it. A worker is one process with one device
 * and one back end, which defines `backend`. Calls come from the event loop and must not block for more
 * than some tens of microseconds, except those marked "background": they may come from other threads,
 * several at once. */
#pragma once

#include "kernels/problem.h"
#include "proto/clock.h"
#include "proto/failure.h"

enum { REASON_TEXT = 256 };

/* The worker fetches this much of a step's state into the cache before start(). */
enum { PREPARED_HOT_BYTES = 384 };

/* A row of the kernel table, from which both dispatch and the query's answers come. Rows may share a name. */
struct kernel {
    const char *name;
    jm_type a, b;           /* JM_TYPE_NONE: it runs apply jobs */
    jm_precision precision; /* other than full: only for jobs that allow it */
    jm_shapes shapes;       /* the engine's tile, listed as a combination; zeros if it has none */
    const void *detail;     /* the back end's own */

    /* enum feature. With none, it is offered only element-wise problems. Otherwise it is offered only those
     * that have some features, and all among these. The planner tries the most fused step first, and falls
     * back on two primitives, which some kernel with no `a` must accept on any operands and at any size:
     * REDUCE alone, and TAKE alone. A row with SCALED names the factors' own types, such as bf16 and u4; one
     * for two different real types with no scales needs no feature. */
    unsigned features;
};

struct device_settings {
    int index;
    int threads;              /* 0: as many as the process may use */
    const char *cache_folder; /* private to the daemon; NULL if there is none */
};

/* Strings and the table live as long as the process. */
struct device_facts {
    const char *uuid, *model, *arch, *engine;
    const char *note; /* what the device cannot do and why, or NULL */
    uint64_t memory;
    int threads;            /* the CPU's; rates that were measured with another number are stale */
    bool is_exclusive;      /* no other process can use the device while this one has it open */
    bool works_in_place;    /* on host buffers as on its own, so there is no link to measure */
    bool shares_memory;     /* its own buffers lie in the machine's memory */
    bool compiles_features; /* its kernels with features are made for each job, and not tested at start-up */
    uint64_t least_merged_bytes; /* reading a smaller b again costs less than stacking a job's rows */
    uint64_t least_step_ns;      /* what a graph's step takes however few rows it has; 0 if next to nothing */
    jm_block_io block_io;
    const struct kernel *kernels; /* those that this device can run, the preferred first */
    int kernel_count;
};

/* As the worker measured them; 0 where it has not. A busy device reads low, so a choice that changes a
 * result's bits may depend only on a coarse class. */
struct rates {
    double flops[TYPE_END][JM_PRECISION_SPLIT + 1]; /* on a large product of two factors of this type */
    double link;                                    /* bytes/s from host memory to the device */
};

/* A buffer's storage. It outlives every task that uses it. */
struct memory {
    char *address; /* aligned to 256 bytes or more; on the device if on_device, else the worker's mapping */
    uint64_t size; /* may be 0, and then the back end never sees it */
    bool on_device, read_only;
    uint64_t identity; /* equal for two mappings of one file */
    uint64_t version;  /* changes, to a value never used before, as a task that writes here starts */
    void *detail;
};

/* Rows of bytes, which overlap nothing that another copy of the task writes. Unless the back end works in
 * place, at most one side is on the host, and the copy is then one row of at most MOST_HOST_COPY bytes. */
struct copy {
    char *to;
    const char *from;
    int64_t rows, row_bytes; /* at least 1, and at most 256 MiB in all */
    int64_t to_stride, from_stride;
    bool to_host, from_host;
    struct memory *target; /* that `to` lies in, if it is a graph's copy; otherwise NULL */
};

enum { MOST_HOST_COPY = 256 << 10 };

/* One run of one step of a plan. The back end divides it into slices of a few milliseconds at most, whatever
 * its size. */
struct task {
    const struct problem *problem;
    const struct kernel *kernel;
    void *prepared;
    /* Valid during start(): the queue's latest earlier task that still has slices running, or NULL.
     * This task must take effect after it; a back end that cannot arrange that answers START_BUSY. */
    const struct task *previous;
    const void *queue; /* only tells one queue's tasks from another's */
    bool is_followed;  /* the next start() will be of this run's next step, unless flush() comes first */
    uint64_t slices_started; /* before this call of start() */
    int slices_running;      /* likewise */
    bool ends_run;           /* so a client may be waiting for its end */

    /* For start_copies(). The task then has no problem, state, memory or arguments. */
    int copy_count;
    const struct copy *copies;

    /* Of a merged attention, and otherwise 0. They are the task's work, the first repeating `problem` and
     * `arguments`, and last until it is retired. Their steps all have this kernel, and one non-zero
     * sum_order(). */
    int segment_count;
    const struct segment *segments;

    /* The back end's to write; zero at first. */
    void *state;
    uint64_t scratch[6];
    uint64_t slice_ns; /* by start(): the device time that the new slice should take */
    float progress;    /* by start(): the share of the task that is now started, 0 to 1 */

    struct memory *memory[MAX_SLOTS];
    struct arguments arguments;
};

enum start_result {
    START_BUSY,  /* nothing was started; asked again after some slice finishes, or after worker_wake() */
    START_MORE,  /* a slice was started, and others remain */
    START_LAST,  /* the last slice was started */
    START_FAILED /* nothing was started, and the job fails */
};

struct backend {
    const char *kind; /* cpu, cuda or ze */

    /* At start-up; these may block. With no device, count() returns 0 and may say why in `failure`. */
    int (*count)(struct failure *failure);
    jm_status (*open)(const struct device_settings *settings, struct device_facts *facts,
                      struct failure *failure);
    void (*close)(void); /* no task, plan or memory is left */

    /* At start-up, after the known-answer tests, while no plan exists; may be NULL. It is called whenever
     * `rates` has gained figures, which are measured in this order: the link, f64, bf16, the other types. */
    void (*learn)(const struct rates *rates);

    /* Start-up's own jobs have ended, and their buffers are released; may be NULL. */
    void (*end_trials)(void);

    /* Background, unless the problem is small. A pure function: the seconds that the kernel should take, or a
     * negative number if it cannot run the problem. The worker offers only kernels whose types, precision,
     * tile and features fit, and takes the quickest, or the earliest of equals. `reason` gets a phrase for
     * the report: why it suits or cannot, and which rule of block IO an operand breaks. */
    double (*estimate)(const struct kernel *kernel, const struct problem *problem, char reason[REASON_TEXT]);

    /* Background, and pure. The width of part that the kernel wants for a FEATURE_REDUCE problem, whose
     * part_width and reduced operands' strides are still 0. It is a multiple of PART_GRANULE and at least
     * twice part_results, or else at least n. No slice divides a part, or K, and a slice may have as few as 4
     * rows. estimate() follows, and may still refuse. NULL while no kernel reduces. */
    int64_t (*part_width)(const struct kernel *kernel, const struct problem *problem);

    /* Background, likewise. Makes a step's state; `problem` outlives it. `prepared` is set only on success.
     * If that is slow (compiling) and may_block is false, it returns JM_PENDING, and is called again in the
     * background with may_block true. */
    jm_status (*prepare)(const struct kernel *kernel, const struct problem *problem, bool may_block,
                         void **prepared, struct failure *failure);
    void (*forget)(void *prepared);
    uint64_t (*prepared_bytes)(const void *prepared); /* the memory that it holds; NULL if next to none */

    /* For a product. Two steps of one kernel with the same non-zero answer give a row the same bits, if they
     * differ only in their number of rows, and in the row strides and alignment of operands other than b.
     * Jobs are merged only then. For attention, either's `prepared` can then run the other as a segment, to
     * the same bits. 0 promises nothing. May be NULL. */
    uint64_t (*sum_order)(const void *prepared);

    /* For a problem with no product: whether it runs segments as attention does. May be NULL. */
    bool (*takes_segments)(const void *prepared);

    /* The most memory that a task of this step holds from its first slice until it is retired. The worker
     * bounds each user's total. NULL if the back end bounds it over all tasks itself. */
    uint64_t (*scratch_bytes)(const void *prepared);

    /* Background. For device memory, sets `address` to `size` zeroed bytes. For a host buffer, already
     * mapped, does what the device needs; the buffer may be huge and sparse, and must not be filled in whole.
     */
    jm_status (*acquire)(struct memory *memory, struct failure *failure);
    void (*release)(struct memory *memory); /* background */

    /* Drops what packing_charge() was given for, since its user needs the room. A packing that is in use goes
     * when its tasks end. NULL if the back end keeps none. */
    void (*drop_packings)(const struct memory *memory);

    /* Background. Copies a few megabytes between device memory that no task writes and the worker's own.
     * NULL if the worker can simply use a device address. */
    jm_status (*transfer)(char *on_device, char *on_host, uint64_t size, bool uploads,
                          struct failure *failure);

    /* Starts the task's next slice, which may wait for flush(). Tasks are offered in fair order, so a back
     * end keeps only enough in flight to keep the device busy. A cancelled task is not offered again. */
    enum start_result (*start)(struct task *task, struct failure *failure);

    /* Likewise for a task that has `copies`, with few launches however many they are. It is not retired. If
     * NULL, the worker makes them itself, and unless the back end works in place, graphs are not merged. */
    enum start_result (*start_copies)(struct task *task, struct failure *failure);

    void (*flush)(void); /* nothing more is waiting: launch what was gathered; may be NULL */
    void (*poll)(void);  /* calls slice_finished() for each slice that has ended */

    /* The task has no slice running and will get no more: free its state. Follows any start() not BUSY. */
    void (*retire)(struct task *task);

    /* The worker wants to sleep. Returns for how many nanoseconds it may: 0 to keep polling, or FOREVER if
     * nothing is in flight or worker_wake() will announce it. */
    uint64_t (*rest)(void);
};

extern const struct backend backend;

/* Once for each slice, from start(), flush() or poll(); for a slice run within start(), before that returns.
 * `failure` is NULL on success. The two times, summed, are what the queue is charged. */
void slice_finished(struct task *task, uint64_t copy_ns, uint64_t compute_ns, const struct failure *failure);

/* Charges whoever pays for a device buffer for so many more bytes of packed forms of it, or returns false if
 * they have no room. A negative count gives back. After release(), the worker gives back the rest. */
bool packing_charge(const struct memory *memory, int64_t bytes);

/* From any thread: makes the worker poll and offer its tasks again. Costs a system call only if it sleeps. */
void worker_wake(void);

/* From any thread: the device is beyond use. Logs the cause and exits; the supervisor starts a new worker. */
_Noreturn __attribute__((format(printf, 1, 2))) void device_lost(const char *format, ...);
