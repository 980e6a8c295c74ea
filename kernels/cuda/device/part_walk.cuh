// How LANES threads share the columns of a part. Run r of W columns goes to lane r % LANES, and the columns
// after the last whole run go to the lanes in turn, as runs of one.
#pragma once

#include "kernels/cuda/device/row_cursor.cuh"

// A lane fetches ROUNDS runs before it uses any, which keeps enough bytes in flight to fill the memory bus.
// The visitor has a type Fetched<W>, and fetch(at, fetched) and use(at, fetched).
template <int W, int ROUNDS, u32 LANES, class At, class Visitor>
INLINE void walk_part(const At &start, u32 lane, Visitor &visitor) {
    const u32 first_col = start.unit.first_col, columns = start.unit.columns, runs = columns / W;
#pragma unroll 1
    for (u32 first = lane; first < runs; first += ROUNDS * LANES) {
        auto at_round = [&](int round) {
            u32 run = first + round * LANES;
            return start.moved_to(first_col + (run < runs ? run : first) * W, run < runs);
        };
        typename Visitor::template Fetched<W> fetched[ROUNDS];
#pragma unroll
        for (int i = 0; i < ROUNDS; i++)
            visitor.fetch(at_round(i), fetched[i]);
#pragma unroll
        for (int i = 0; i < ROUNDS; i++)
            visitor.use(at_round(i), fetched[i]);
    }
    if constexpr (W > 1) {
#pragma unroll 1
        for (u32 col = runs * W + lane; col < columns; col += LANES) {
            typename Visitor::template Fetched<1> fetched;
            visitor.fetch(start.moved_to(first_col + col), fetched);
            visitor.use(start.moved_to(first_col + col), fetched);
        }
    }
}
