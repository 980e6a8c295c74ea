/* Rates that are measured once, so that every run of a program makes the same choices. */
#pragma once

/* Gives the rate that the user's cache folder has under that name, or else measures it and leaves it there.
 */
double cached_rate(const char *name, double (*measure)(const void *argument), const void *argument);
