#pragma once

#include "kernels/cpu/microkernel.h"

enum { AMX_ROWS = 16, AMX_WORDS = 16 };

extern const struct microkernel amx_bf16, amx_int8, amx_split;

/* Asks for the use of AMX. `refusal` gets an errno value if the CPU has it but Linux says no, else 0. */
bool amx_enable(int *refusal);

/* Before a thread sleeps: configured tiles keep its core from idling deeply. */
void amx_rest(void);
