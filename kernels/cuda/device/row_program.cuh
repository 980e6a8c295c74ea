// A program that reduces or takes. host/row_codegen.c writes it, as:
//
//     struct RowProgram {
//         STAGES           a stage's reductions need only those of earlier stages
//         HAS_SEGMENTS     its kernel takes a struct row_segments, with so many OPERANDS and SCALARS
//         VIEWS_USED
//         EARLY_VIEWS      the inputs that reductions or takes need; the others feed only stores
//         Element          the inputs at one place, as in#, and a product's acc
//         Inputs<W>        those of a run; inputs[i] is an Element
//         Totals           the reductions' results
//         Values           what each reduction folds at one place, as term#, and each output, as out#
//
//         load<VIEWS>(at, inputs)   the takes come with EARLY_VIEWS
//         evaluate(job, batch, row, col, element, totals) -> Values
//         store(at, values[W])      the element-wise outputs
//         store_reduced(at, values) the others
//     };
//     template <> struct Folds<STAGE> { ... };
//
// evaluate() has no effects, so the compiler drops what a caller does not use, such as all that needs a total
// which is not yet known. Folds<STAGE> is a stage's folds as one (folds.cuh). It is made of(values[W],
// position), and has settle(at, totals) in place of result().
//
// A program with a top has no stages. Its Values have `ranked`, and the outputs that this place would give.
// The cursor `at` is a RowCursor, or has as much of one as the program needs.
#pragma once

#include "kernels/cuda/device/folds.cuh"

template <class Values, int W, class T>
INLINE Run<T, W> run_of(const Values (&values)[W], T Values::*member) {
    Run<T, W> run;
#pragma unroll
    for (int i = 0; i < W; i++)
        run.at[i] = values[i].*member;
    return run;
}

template <int STAGE> struct Folds;

#include "program.h"
