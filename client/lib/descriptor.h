/* libjm's descriptors. The program may close one and reuse its number, so each is checked before any use.
 * None is 0, 1 or 2, and a child of fork loses them all: its copies would keep the parent's memory alive. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A zeroed one is closed. */
struct descriptor {
    int number;
    uint64_t serial;
};

/* On failure these leave errno set, and nothing open. */
bool descriptor_socket(struct descriptor *made);
bool descriptor_socket_pair(struct descriptor made[2]);
bool descriptor_pipe(struct descriptor made[2]);
bool descriptor_memfd(const char *name, struct descriptor *made);
bool descriptor_copy(int original, struct descriptor *made);

/* Takes a system call. */
bool descriptor_is_ours(struct descriptor descriptor);

/* Leaves alone a number that is not ours any more. */
void descriptor_close(struct descriptor descriptor);

/* Returns the number, which is the program's from here on. */
int descriptor_give_away(struct descriptor descriptor);
