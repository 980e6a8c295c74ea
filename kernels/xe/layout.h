/* How kernels see an operand, in place on the device or as its staged copy, and whether 2D block transfers
 * can take it as a surface. */
#pragma once

#include "kernels/slicer/slicing.h"
#include "kernels/xe/launch.h"

/* The rule of 2D block transfers that the operand breaks, as a phrase, or NULL. A staged one breaks none. */
const char *xe_broken_rule(const struct problem *problem, int slot);

/* As lay_out_copy: one matrix after another, with VNNI unpacked. A surface also has its lines padded, and its
 * broadcast rows and columns spelled out. */
uint64_t xe_lay_out(struct problem *slice, int slot, bool is_surface);

/* A surface's padding joins the sum. */
void xe_clear_padding(const struct slicing *slicing, const struct slice *slice, int slot, char *copy);

/* All but `whole_words`. */
struct xe_view xe_view_of(const struct slicing *slicing, const struct slice *slice, int slot);
