/* Closes descriptors that clients sent, off the calling thread: close() can block for as long as the sender
 * likes (a lingering socket, a FUSE file), or free gigabytes. */
#pragma once

/* Has close()'s signature, to serve as a channel's `discard`. Ignores -1. */
int discard_descriptor(int descriptor);
