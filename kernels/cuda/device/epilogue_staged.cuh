// The epilogue of a warp whose Sums become runs in shared memory. Only two warps share a scheduler, so
// nothing hides its latencies: no branch lies between its loads, and they run one pass ahead of their use.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/sums.cuh"

template <class T> struct PartOf { using Type = T; };
template <class T> struct PartOf<Complex<T>> { using Type = T; };

// A warp's corner of shared memory, where 16 rows of sums change from the engine's layout to runs.
template <class Sum> struct Staging {
    using Part = typename PartOf<Sum>::Type;
    static constexpr int PARTS = sizeof(Sum) / sizeof(Part);
    static constexpr int LINE = STAGING_BYTES / BOX_ROWS / sizeof(Part), COLS = LINE / PARTS;

    Part *data;

    // Groups of eight change places from row to row, to spread the writes over the banks.
    INLINE Part *place(u32 row, u32 part) const {
        return data + row * LINE + (part ^ (row % 4 * 8));
    }

    template <int FIRST_COL, class T, int COUNT> INLINE void write(const T (&sums)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < LINE / 2; i += 2) {
            if (FIRST_COL / 2 + i < COUNT) {
                Part *to = place(lane_index() / 4, i / 4 % 4 * 8 + lane_index() % 4 * 2) + i % 4 * 4 * LINE +
                           i / 16 * 32;
                *reinterpret_cast<Run<Part, 2> *>(to) = {Part(sums[FIRST_COL / 2 + i]),
                                                         Part(sums[FIRST_COL / 2 + i + 1])};
            }
        }
    }

    // A run down starts at a multiple of W, so for most the rows' order is known in advance.
    template <int W, bool DOWN> INLINE Run<Sum, W> read(u32 row, u32 col) const {
        constexpr int WIDE = DOWN ? 1 : 16 / sizeof(Sum);
        Run<Sum, W> run;
#pragma unroll
        for (int i = 0; i < W; i += WIDE) {
            Part *first = DOWN && W % 4 == 0 ? place(i % 4, col * PARTS) + (row + i / 4 * 4) * LINE
                          : DOWN             ? place(row + i, col * PARTS)
                                             : place(row, (col + i) * PARTS);
            auto word = *reinterpret_cast<Run<Sum, WIDE> *>(first);
            memcpy(&run.at[i], &word, sizeof word);
        }
        return run;
    }
};

// A run down a column, which in a VNNI operand starts at a multiple of four.
struct ColumnSpot {
    char *data;
    int type;
    s64 offset, row_stride;
    int pack_shift;

    INLINE s64 offset_of(int i) const {
        return offset + (i >> pack_shift) * row_stride + (i & ((1 << pack_shift) - 1));
    }
    // From element i to the next.
    INLINE s64 stride(int i) const {
        int packed = (1 << pack_shift) - 1;
        return (i % 4 & packed) == packed ? row_stride - packed : 1;
    }
    template <class T, int W> INLINE Run<T, W> load(int count) const {
        Run<T, W> run;
        const T *from = reinterpret_cast<const T *>(data) + offset;
#pragma unroll
        for (int i = 0; i < W; from += stride(i % 2 ? i : 0), i++)
            run.at[i] = i < count ? *from : T{};
        return run;
    }
    template <class T, int W> INLINE void store(int count, const Run<T, W> &run) const {
        T *to = reinterpret_cast<T *>(data) + offset;
#pragma unroll
        for (int i = 0; i < W; to += stride(i % 2 ? i : 0), i++)
            if (i < count)
                *to = run.at[i];
    }
};

// A whole, aligned run along a row. A count of 0 stops its store, but not its load.
struct RowSpot {
    char *data;
    s64 origin, offset;
    bool is_broadcast;

    template <class T, int W> INLINE Run<T, W> load(int) const {
        const T *first = reinterpret_cast<const T *>(data) + origin + offset;
        if (!is_broadcast)
            return load_wide<W>(first);
        Run<T, W> run;
#pragma unroll
        for (T &element : run.at)
            element = *first;
        return run;
    }
    // With a branch the compiler would move the whole program under it, and could not interleave two runs.
    template <class T, int W> INLINE void store(int count, const Run<T, W> &run) const {
        T *first = reinterpret_cast<T *>(data) + origin + offset;
        u32 stores = count > 0, words[sizeof run / 4];
        memcpy(words, &run, sizeof run);
#define STORE_IF "{ .reg .pred stores; setp.ne.b32 stores, %0, 0; @stores st.global"
        if constexpr (sizeof run == 8) {
            asm volatile(STORE_IF ".v2.b32 [%1], {%2, %3}; }" ::"r"(stores), "l"(first), "r"(words[0]),
                         "r"(words[1])
                         : "memory");
        } else {
#pragma unroll
            for (int i = 0; i < sizeof run / 4; i += 4)
                asm volatile(STORE_IF ".v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(stores),
                             "l"(reinterpret_cast<u32 *>(first) + i), "r"(words[i]), "r"(words[i + 1]),
                             "r"(words[i + 2]), "r"(words[i + 3])
                             : "memory");
        }
#undef STORE_IF
    }
};

template <u32 ACCESS> struct StagedCursor {
    static constexpr bool DOWN = ACCESS == ACCESS_DOWN;

    const device_job &job;
    const s64 (&origins)[JOB_VIEWS]; // going down, of the matrix; going across, of the lane's first run
    u32 batch, row, col;
    int count;
    u32 lower, further; // than that first run

    INLINE auto spot(int index) const {
        const view &operand = job.views[index];
        if constexpr (DOWN) {
            s64 offset = (row >> operand.pack_shift) * operand.row_stride + col * operand.col_stride;
            return ColumnSpot{operand.data, operand.type, origins[index] + offset, operand.row_stride,
                              operand.pack_shift};
        } else {
            bool is_broadcast = ACCESS >> index & 1;
            return RowSpot{operand.data, origins[index],
                           lower * operand.row_stride + (is_broadcast ? 0 : further), is_broadcast};
        }
    }
};

// A cursor and spot whose loads only send for a row of each input, half in each of two lanes.
template <u32 ACCESS, int COLS> struct RowPrefetcher {
    static constexpr u32 LINE_ELEMENTS = 64;

    const struct tiling &tiling;
    const device_job &job;
    u32 batch, row, col, count;
    int index;

    INLINE RowPrefetcher spot(int index) const {
        return {tiling, job, batch, row, col, count, index};
    }
    template <class T, int W> INLINE Run<T, W> load(u32 width) const {
        const view &operand = job.views[index];
        if (sizeof(T) == 2 && !(ACCESS >> index & 1) && operand.row_stride) {
            s64 offset =
                batch_place(tiling, job, batch, operand.batch_strides) + row * operand.row_stride + col;
#pragma unroll
            for (u32 i = 0, first = lane_index() % 2 * LINE_ELEMENTS; i < COLS; i += 2 * LINE_ELEMENTS)
                if (first + i < width)
                    asm volatile("prefetch.global.L2 [%0];" ::"l"(operand.data + (offset + first + i) * 2));
        }
        return {};
    }
};

// Hands a warp's sums to the program, in runs of W: a chunk at a time through the staging, and each chunk in
// a few passes. The loop is rolled, so the program is compiled once.
template <class Sum, u32 ACCESS, int W, class Sums> struct Passes {
    using Inputs = Program::Inputs<Sum, W>;
    static constexpr bool DOWN = ACCESS == ACCESS_DOWN;
    static constexpr int PARTS = Staging<Sum>::PARTS, LINE = Staging<Sum>::LINE, COLS = Staging<Sum>::COLS;
    static constexpr int ACROSS = (Sums::COLS + LINE - 1) / LINE, RUNS = BOX_ROWS * COLS / W / 32;
    static constexpr bool LOOKS_AHEAD = W > 1 && sizeof(Inputs) <= 96;
    static constexpr int AT_ONCE = LOOKS_AHEAD && !Program::IS_BUILT_IN && RUNS > 1 &&
                                           sizeof(Inputs) <= (DOWN ? 32 : 48)
                                       ? 2
                                       : 1;
    static constexpr int PASSES = RUNS / AT_ONCE;

    // Inputs wait in the form in which they arrive: repacking them would wait for the loads.
    struct alignas(16) Runs {
        Inputs at[AT_ONCE];
    };
    struct Words {
        u32 at[sizeof(Runs) / 4];
    };
    using Held = typename Either<DOWN, Runs, Words>::Type;

    const device_job &job;
    Staging<Sum> staging;
    struct corner corner; // in the result
    u32 height, width;    // of the sums that lie inside it
    s64 origins[JOB_VIEWS];

    static INLINE u32 top_of(u32 pass) {
        return Sums::DOWN > 1 ? pass / PASSES / ACROSS * BOX_ROWS : 0;
    }
    static INLINE u32 left_of(u32 pass) {
        return (Sums::DOWN > 1 ? pass / PASSES % ACROSS : pass / PASSES) * COLS;
    }
    // Within the chunk.
    static INLINE u32 row_of(u32 pass, int i, u32 lane = lane_index()) {
        u32 first = (pass % PASSES * AT_ONCE + i) * 32;
        return DOWN ? (first + lane) / COLS * W : first / (COLS / W) + lane / (COLS / W);
    }
    static INLINE u32 col_of(u32 pass, int i) {
        u32 first = (pass % PASSES * AT_ONCE + i) * 32;
        return DOWN ? (first + lane_index()) % COLS : lane_index() % (COLS / W) * W;
    }

    // A run across that lies outside the result reads inputs from inside it, which saves a branch.
    INLINE StagedCursor<ACCESS> cursor(u32 pass, int i) const {
        u32 row = top_of(pass) + row_of(pass, i), col = left_of(pass) + col_of(pass, i);
        bool is_inside = row < height && col < width && !(DOWN && job.suspends);
        int count = !is_inside ? 0 : DOWN ? min(height - row, W) : W;
        return {job,
                origins,
                corner.batch,
                corner.row + row,
                corner.col + col,
                count,
                is_inside ? top_of(pass) + row_of(pass, i, 0) : 0,
                is_inside ? left_of(pass) : 0};
    }

    INLINE Held load(u32 pass) const {
        Runs inputs = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            Program::load(cursor(pass, i), inputs.at[i]);
        return bit_cast<Held>(inputs);
    }

    // Registers can only be indexed by constants.
    template <int CHUNK = 0> INLINE void write_chunk(const Sums &sums, u32 chunk) const {
        if (chunk == CHUNK)
            staging.template write<CHUNK % ACROSS * LINE>(sums.at[CHUNK / ACROSS]);
        else if constexpr (CHUNK + 1 < Sums::DOWN * ACROSS)
            write_chunk<CHUNK + 1>(sums, chunk);
    }

    INLINE void carry_chunk(u32 top, u32 left) const {
        constexpr int RUN = 4;
        Sum *carry = reinterpret_cast<Sum *>(job.carry) +
                     (corner.batch * job.m + (corner.row + top)) * job.carry_pitch;
#pragma unroll 1
        for (u32 run = lane_index(); run < COLS * BOX_ROWS / RUN; run += 32) {
            u32 row = run / COLS * RUN, col = run % COLS;
            int count = col < width - left ? int(job.m) - int(corner.row + top + row) : 0;
            ColumnSpot spot = {reinterpret_cast<char *>(carry), 0,
                               row * job.carry_pitch + (corner.col + left) + col, job.carry_pitch, 0};
            auto sums = carry_sums(job, spot, count, staging.template read<RUN, true>(row, col));
#pragma unroll
            for (int i = 0; i < RUN; i++)
                *reinterpret_cast<Sum *>(staging.place(row + i, col * PARTS)) = sums.at[i];
        }
        __syncwarp();
    }

    INLINE void stage(const Sums &sums, u32 pass) const {
        __syncwarp();
        write_chunk(sums, pass / PASSES);
        __syncwarp();
        if (DOWN && (job.resumes | job.suspends) && left_of(pass) < width)
            carry_chunk(top_of(pass), left_of(pass));
    }

    INLINE s64 origin_of(const view &operand, const tiling &tiling) const {
        s64 matrix = batch_place(tiling, job, corner.batch, operand.batch_strides);
        return DOWN ? matrix
                    : matrix + (corner.row + min(row_of(0, 0), height - 1)) * operand.row_stride +
                          (corner.col + min(col_of(0, 0), width - W)) * operand.col_stride;
    }

    // Even the first loads are in the loop. Otherwise the compiler has each pass wait for the newest ones.
    INLINE void run(const Sums &sums, const tiling &tiling) {
#pragma unroll
        for (int i = 0; i < JOB_VIEWS; i++)
            if (Program::VIEWS_USED >> i & 1)
                origins[i] = origin_of(job.views[i], tiling);
        Held next = {};
        s32 passes = ((height - 1) / BOX_ROWS * ACROSS + (width - 1) / COLS + 1) * PASSES;
        s32 first = -LOOKS_AHEAD;
        asm("" : "+r"(first));
#pragma unroll 1
        for (s32 pass = first; pass < passes; pass++) {
            if (pass >= 0 && pass % PASSES == 0)
                stage(sums, pass);
            Held held = next;
            if constexpr (LOOKS_AHEAD)
                next = load(pass + 1);
            if (pass < 0)
                continue;
            if (cursor(pass, 0).count == 0 && AT_ONCE == 1)
                continue;
            if constexpr (!LOOKS_AHEAD)
                held = load(pass);
            Runs inputs = bit_cast<Runs>(held);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                Program::store(cursor(pass, i), inputs.at[i],
                               staging.template read<W, DOWN>(row_of(pass, i), col_of(pass, i)));
        }
    }
};

template <class Sum, u32 ACCESS> struct StagedEpilogue {
    const struct tiling &tiling;
    const device_job &job;
    void *shared; // the warp's STAGING_BYTES

    // Memory serves a warp's whole rows faster than their chunks one by one. Sent for before the
    // multiplication, they would crowd the cache.
    template <int COLS> INLINE void prefetch_inputs(const corner &corner) const {
        u32 row = corner.row + lane_index() / 2,
            width = min(tiling.cols - corner.col, COLS) / ACROSS_RUN * ACROSS_RUN;
        Program::Inputs<Sum, ACROSS_RUN> unused;
        if (row < tiling.rows && width && !job.suspends)
            Program::load(RowPrefetcher<ACCESS, COLS>{tiling, job, corner.batch, row, corner.col, width},
                          unused);
        __syncwarp();
    }

    // The sums start at `corner` of the real product, which lies inside it.
    template <class Sums> INLINE void finish(corner corner, const Sums &sums) const {
        // The built-in program pays for its run-time types once a run, so it gets long ones.
        constexpr int DOWN_RUN = sizeof(Sum) == 16 ? 4 : sizeof(Sum) == 4 && Program::IS_BUILT_IN ? 16 : 8;
        constexpr int PARTS = Staging<Sum>::PARTS;
        Staging<Sum> staging = {static_cast<typename Staging<Sum>::Part *>(shared)};
        u32 height = min(tiling.rows - corner.row, Sums::ROWS),
            width = min(tiling.cols - corner.col, Sums::COLS) / PARTS;
        if constexpr (ACCESS != ACCESS_DOWN && Sums::DOWN == 1)
            prefetch_inputs<Sums::COLS>(corner);
        corner.col /= PARTS;
        if constexpr (ACCESS == ACCESS_DOWN)
            Passes<Sum, ACCESS, DOWN_RUN, Sums>{job, staging, corner, height, width}.run(sums, tiling);
        else if (width % ACROSS_RUN == 0 && !(job.resumes | job.suspends))
            Passes<Sum, ACCESS, ACROSS_RUN, Sums>{job, staging, corner, height, width}.run(sums, tiling);
        else
            Passes<Sum, ACCESS_DOWN, 1, Sums>{job, staging, corner, height, width}.run(sums, tiling);
    }
};
