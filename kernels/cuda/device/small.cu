// The resident kernel that small.h describes: one block deals tiles, and the others run them.
#include "kernels/cuda/device/small_tiles.cuh"

enum {
    DEALERS = SMALL_THREADS / 32 - 1, // warps, which take jobs in turn; the last decides when to leave

    LINGER_NS = 1000000,         // without a job
    CONTENDED_LINGER_NS = 25000, // enough for a client that waits for each result to send its next job
    LIFE_NS = 100000000          // far below any display's watchdog
};

static_assert(sizeof(small_job) == SMALL_PARTS * SMALL_PART_WORDS * sizeof(u32), "a job fills a letter");

INLINE u64 clock_ns() {
    u64 ns;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
    return ns;
}

// Each half of a warp handles a whole letter.
INLINE small_part acquire_part_from_host(const small_letter &letter) {
    small_part part;
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(part.halves[0]), "=l"(part.halves[1])
                 : "l"(&letter.parts[threadIdx.x % SMALL_PARTS])
                 : "memory");
    return part;
}

INLINE small_part acquire_part(const small_letter &letter) {
    small_part part;
    asm volatile("ld.acquire.gpu.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(part.halves[0]), "=l"(part.halves[1])
                 : "l"(&letter.parts[threadIdx.x % SMALL_PARTS])
                 : "memory");
    return part;
}

INLINE void post_part(small_letter &letter, const u32 words[SMALL_PART_WORDS], u16 stamp) {
    small_part part = small_seal(words, stamp);
    asm volatile(
        "st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(&letter.parts[threadIdx.x % SMALL_PARTS]),
        "l"(part.halves[0]), "l"(part.halves[1])
        : "memory");
}

INLINE u64 acquire(const u64 *word) {
    u64 value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

INLINE u32 acquire(const u32 *word) {
    u32 value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

template <class T> INLINE void post(T &word, T value) {
    *static_cast<volatile T *>(&word) = value;
}

template <class T> INLINE T peek(const T &word) {
    return *static_cast<const volatile T *>(&word);
}

INLINE void fence_device() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

INLINE void fence_system() {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

// How many of the job's tiles must end before this one starts.
INLINE u32 tiles_before(const small_job &job, u32 tile) {
    u32 copies = job.tile_ends[SMALL_COPY_B], products = job.tile_ends[SMALL_PRODUCT];
    return tile >= products ? products : tile >= copies ? copies : 0;
}

// What the dealing warps share. The counts start from 0 in each launch.
struct Dealing {
    u32 jobs, tiles; // up to the furthest job that must be dealt, and the furthest that was
    bool is_closing;
};

// Run by one warp. Deals the launch's job `index`, counting from 1, if the host has written it for this
// launch.
INLINE bool try_to_deal(const small_launch &launch, Dealing &dealing, u32 taken, u32 dealt, u32 index) {
    u32 number = taken + index, words[SMALL_PART_WORDS];
    small_part part = acquire_part_from_host(launch.ring->letters[(number - 1) % SMALL_SLOTS]);
    if (!__all_sync(~0u, small_open(part, number, words)))
        return false;
    u32 first = __shfl_sync(~0u, words[0], 0), count = __shfl_sync(~0u, words[1], 0);
    u32 first_launch = __shfl_sync(~0u, words[2], 0);
    if (s32(first_launch - launch.number) > 0) {
        post(dealing.is_closing, true);
        return false;
    }
    for (u32 tile = threadIdx.x % 32 / SMALL_PARTS; tile < count; tile += 32 / SMALL_PARTS)
        post_part(launch.state->mailboxes[(first + tile) % SMALL_MAILBOXES], words, first + tile + 1);
    if (threadIdx.x % 32 == 0) {
        atomicMax(&dealing.jobs, index);
        atomicMax(&dealing.tiles, first + count - dealt);
    }
    return true;
}

// Run by one thread. The kernel is idle once the latest job has ended.
INLINE void await_closing(const small_launch &launch, const Dealing &dealing, u32 taken) {
    u64 born = clock_ns(), active = born;
    for (u32 seen = 0; !peek(dealing.is_closing);) {
        u32 contenders = peek(launch.control->contenders), latest = taken + peek(dealing.jobs);
        u64 now = clock_ns();
        if (latest != seen || peek(launch.state->ended[(latest - 1) % SMALL_SLOTS]) != latest)
            active = now;
        seen = latest;
        if (contenders >= SMALL_STOP || now - born >= (contenders ? launch.turn_ns : LIFE_NS) ||
            now - active > (contenders ? CONTENDED_LINGER_NS : LINGER_NS))
            return;
    }
}

// The stamp that tells a ticket's holder to leave. It is no ticket's stamp at that mailbox.
INLINE u32 dismissal(u32 ticket) {
    return ~(ticket + 1);
}

INLINE void deal_tiles(const small_launch &launch) {
    __shared__ Dealing dealing;
    small_state &state = *launch.state;
    const u32 taken = state.jobs_taken, dealt = state.tiles_dealt, warp = threadIdx.x / 32;
    if (threadIdx.x == 0)
        dealing = {launch.submitted - taken, 0, false};
    __syncthreads();
    u32 index = warp + 1;
    if (warp < DEALERS) {
        while (!__any_sync(~0u, peek(dealing.is_closing)))
            index += try_to_deal(launch, dealing, taken, dealt, index) ? DEALERS : 0;
    } else if (threadIdx.x % 32 == 0) {
        await_closing(launch, dealing, taken);
        post(dealing.is_closing, true);
    }
    __syncthreads();

    // One warp may have seen a later job than another has, and the jobs taken must have no gaps.
    const u32 jobs = dealing.jobs;
    while (warp < DEALERS && index <= jobs)
        index += try_to_deal(launch, dealing, taken, dealt, index) ? DEALERS : 0;
    __syncthreads();
    for (u32 block = threadIdx.x / SMALL_PARTS; block < gridDim.x - 1; block += SMALL_THREADS / SMALL_PARTS) {
        u32 ticket = dealt + dealing.tiles + block, words[SMALL_PART_WORDS] = {launch.number};
        post_part(state.mailboxes[ticket % SMALL_MAILBOXES], words, dismissal(ticket));
    }
    if (threadIdx.x == 0) {
        state.jobs_taken = taken + jobs;
        state.tiles_dealt = dealt + dealing.tiles;
        post(launch.ring->closed, u64(launch.number) << 32 | (taken + jobs));
    }
}

// Run by one warp. Returns a tile of the job that it puts in `job`, with all that the tile needs finished; or
// -1 to leave.
INLINE int await_tile(const small_launch &launch, small_job &job) {
    small_state &state = *launch.state;
    u32 lane = threadIdx.x % 32, drawn = lane == 0 ? atomicAdd(&state.tickets_drawn, 1) : 0;
    // The tickets that blocks held as they left earlier launches are drawn again.
    u32 ticket = __shfl_sync(~0u, drawn, 0) - (launch.number - 1) * (gridDim.x - 1);
    u32 words[SMALL_PART_WORDS];
    small_part part;
    do {
        part = acquire_part(state.mailboxes[ticket % SMALL_MAILBOXES]);
        if (__all_sync(~0u, small_open(part, dismissal(ticket), words) && words[0] == launch.number))
            return -1;
    } while (!__all_sync(~0u, small_open(part, ticket + 1, words)));
    if (lane < SMALL_PARTS)
        memcpy(reinterpret_cast<u32 *>(&job) + lane * SMALL_PART_WORDS, words, sizeof words);
    __syncwarp();
    u32 tile = ticket - job.first_ticket, needed = tiles_before(job, tile);
    while (job.flags & SMALL_FOLLOWS &&
           s32(acquire(&state.ended[(job.after - 1) % SMALL_SLOTS]) - job.after) < 0)
        continue;
    while (needed && u16(acquire(&state.tallies[(job.number - 1) % SMALL_SLOTS]) - job.first_count) < needed)
        continue;
    return tile;
}

// Run by one thread, after the whole block has finished the tile. Every tile's stores are done before it is
// counted, so the last needs no further fence.
INLINE void report_tile(const small_launch &launch, const small_job &job, u32 tile, u32 cycles) {
    small_state &state = *launch.state;
    bool is_download = tile >= job.tile_ends[SMALL_PRODUCT];
    bool is_copy = is_download || tile < job.tile_ends[SMALL_COPY_B];
    bool writes_host = is_download || (!is_copy && job.flags & SMALL_WRITES_HOST);
    writes_host ? fence_system() : fence_device();
    // Bounded, so that a tile that was preempted cannot carry into the next field.
    u64 ticks = min((cycles >> SMALL_TICK) + 1, (1u << 23) >> (32 - __clz(job.tile_count)));
    u64 share = 1 + (ticks << (is_copy ? SMALL_COPY_TIME_SHIFT : SMALL_COMPUTE_TIME_SHIFT));
    u32 slot = (job.number - 1) % SMALL_SLOTS;
    u64 tally = share + atomicAdd(reinterpret_cast<unsigned long long *>(&state.tallies[slot]), share);
    if (u16(tally - job.first_count) < job.tile_count)
        return;
    post(launch.ring->tallies[slot], tally);
    post(state.ended[slot], job.number);
}

INLINE void run_tiles(const small_launch &launch, char *shared) {
    // One warp fetches the next job while another still reports on the last.
    __shared__ small_job jobs[2];
    __shared__ int tiles[2];
    for (int side = 0;; side ^= 1) {
        if (threadIdx.x / 32 == 1) {
            int tile = await_tile(launch, jobs[side]);
            if (threadIdx.x % 32 == 0)
                tiles[side] = tile;
        }
        __syncthreads();
        int tile = tiles[side];
        if (tile < 0)
            return;
        u32 began = clock();
        run_tile(jobs[side], tile, shared);
        __syncthreads();
        if (threadIdx.x == 0)
            report_tile(launch, jobs[side], tile, u32(clock()) - began);
    }
}

#define ENTRY(name)                                                       \
    extern "C" __global__ void __launch_bounds__(SMALL_THREADS, 1)        \
        name(const __grid_constant__ small_launch launch) {               \
        extern __shared__ __align__(1024) char shared[];                  \
        blockIdx.x == 0 ? deal_tiles(launch) : run_tiles(launch, shared); \
    }

#ifndef __CUDACC_RTC__
ENTRY(small_jobs)
#endif
