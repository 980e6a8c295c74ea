/* Ctrl-C and its kin, noted instead of fatal while there is a job to cancel or a file to remove. */
#ifndef JM_JMCTL_SUBMIT_INTERRUPT_H
#define JM_JMCTL_SUBMIT_INTERRUPT_H

#include <stdbool.h>

/* From here on, a Ctrl-C that is not caught ends the process at once, as a failure. */
void interrupts_start(void);

/* The process ends likewise `grace_seconds` after a signal, unless that is 0. A second signal of the same
 * kind kills it. */
void interrupts_catch(unsigned grace_seconds);
void interrupts_release(void);
bool interrupted(void);

#endif
