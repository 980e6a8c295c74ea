/* Giving a job or a graph's run the queue's next ticket. */
#pragma once

#include <string.h>

#include "client/lib/plan_cache.h"

struct submission {
    /* Called with the queue's lock held, once there is room and no reply is owed. It sets `plan`. */
    jm_status (*send)(struct submission *submission, jm_queue *queue, jm_ticket ticket);
    struct cached_plan *plan;
};

jm_status queue_submit(jm_queue *queue, struct submission *submission, jm_ticket *ticket);

/* For `send`, once the entry's words are filled in. */
void ring_send(jm_queue *queue, uint64_t plan, jm_ticket ticket);

static inline void put_word(_Atomic uint64_t *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_relaxed);
}

static inline void put_place(_Atomic uint64_t *word, const jm_buffer *buffer, uint64_t offset) {
    put_word(word, (uint64_t)buffer->id << OFFSET_BITS | offset);
}

static inline void put_scalars(_Atomic uint64_t *word, const jm_scalar *scalars, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t imag;
        memcpy(&imag, &scalars[i].value.imag, sizeof imag);
        put_word(word++, scalars[i].value.as.unsigned_integer);
        put_word(word++, imag);
    }
}
