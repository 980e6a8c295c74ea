// The K greatest terms of a row, in the registers of the four lanes that hold its sums. Most runs cost one
// maximum for each term and one test. The whole warp makes every call, so eight rows take their turns
// together.
#pragma once

#include "kernels/cuda/device/folds.cuh"

constexpr u32 QUAD_LANES = 4;

// The inverse of ordered_key(), which keeps neither the sign of a zero nor a NaN's payload.
template <class T> INLINE T value_of_key(BitsOf<T> key) {
    if constexpr (IS_INTEGER<T>)
        return T(key ^ BitsOf<T>(lowest<T>()));
    else
        return bit_cast<T>(key & TOP_BIT<T> ? key ^ TOP_BIT<T> : ~key);
}

template <class T, u32 K> struct QuadTop {
    using Term = Ranked<BitsOf<T>>;
    static constexpr u32 SHARE = (K + QUAD_LANES - 1) / QUAD_LANES;

    Term own[SHARE]; // the best first, from rank lane % 4 * SHARE
    Term floor;      // of rank K - 1

    // No term passes this with the lowest value, which is therefore free to mark those that are taken.
    static INLINE Term vacant() {
        return {ordered_key(lowest<T>()), 0};
    }

    INLINE QuadTop() : floor(vacant()) {
#pragma unroll
        for (u32 i = 0; i < SHARE; i++)
            own[i] = vacant();
    }

    // No earlier run may have had a position between this one's first and last. The best goes in first, so a
    // run takes at most K turns.
    template <int W, class Position> INLINE void offer(Run<T, W> terms, Position position, bool counts) {
        for (;;) {
            T best = MaxOf<T>::of(terms, position).result();
            Term term = {ordered_key(best), position + (W - 1)};
            if (!__any_sync(ALL_LANES, counts && term.beats(floor)))
                return;
            u32 index = first_equal(terms, best);
            term.position = position + index;
            ArgMaxOf<T> winner = {counts ? term : Term::last()};
            fold_lanes<1, QUAD_LANES>(winner);
            insert(winner.best);
            index = winner.best.position == term.position ? index : W;
#pragma unroll
            for (u32 i = 0; i < W; i++)
                terms.at[i] = i == index ? lowest<T>() : terms.at[i];
        }
    }

    // If places are vacant, every position that is not listed has the lowest value, and the first ones fill
    // them.
    INLINE void finish(u32 position, u32 end, bool counts) {
        if (!__any_sync(ALL_LANES, counts && floor.key == vacant().key))
            return;
#pragma unroll
        for (u32 i = 0; i < SHARE; i++)
            own[i] = either(own[i].key == vacant().key, Term::last(), own[i]);
#pragma unroll 1
        for (end = min(end, position + K); position < end; position++) {
            bool is_listed = false;
#pragma unroll
            for (u32 i = 0; i < SHARE; i++)
                is_listed |= own[i].position == position;
            is_listed = __ballot_sync(ALL_LANES, is_listed) >> (threadIdx.x % WARP_LANES & ~3u) & 0xf;
            insert(is_listed ? Term::last() : Term{vacant().key, position});
        }
    }

  private:
    static INLINE Term from_lane(const Term &term, u32 lane) {
        return {__shfl_sync(ALL_LANES, term.key, lane, QUAD_LANES),
                __shfl_sync(ALL_LANES, term.position, lane, QUAD_LANES)};
    }

    static INLINE Term either(bool is_first, Term first, Term second) {
        return {is_first ? first.key : second.key, is_first ? first.position : second.position};
    }

    // Every term that the new one beats moves down a rank.
    INLINE void insert(const Term &term) {
        Term above = from_lane(own[SHARE - 1], threadIdx.x - 1);
        bool beats_above = threadIdx.x % QUAD_LANES > 0 && term.beats(above);
#pragma unroll
        for (u32 i = 0; i < SHARE; i++) {
            Term old = own[i];
            bool beats_old = term.beats(old);
            own[i] = either(beats_old, either(beats_above, above, term), old);
            above = old;
            beats_above = beats_old;
        }
        floor = from_lane(own[(K - 1) % SHARE], (K - 1) / SHARE);
    }
};
