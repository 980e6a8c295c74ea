/* Processes of one NumPy script that take turns. The first has libjmblas preloaded. */
#pragma once

#include "tests/bench/script.h"

enum { WITH_JM, ALONE };

void side_start(struct script *sides, int index, const char *script);
void side_tell(struct script *side, const char *command);

/* The side is then stopped, or OpenBLAS's spinning threads would slow the next one. */
double side_await(struct script *side);

double side_ask(struct script *side, const char *command);
