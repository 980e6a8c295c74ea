/* Which pieces of different runs can be the segments of one task. */
#pragma once

#include "server/worker/schedule/walker.h"

bool piece_takes_segments(struct piece piece);

/* The first takes segments. */
bool pieces_share_launch(struct piece one, struct piece other);
