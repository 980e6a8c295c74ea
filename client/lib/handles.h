/* What libjm's handles hold. */
#ifndef JM_CLIENT_HANDLES_H
#define JM_CLIENT_HANDLES_H

#include <pthread.h>

#include "client/lib/connection.h"
#include "proto/list.h"
#include "proto/ring.h"
#include "proto/types.h"

#define PING_NS (100 * MILLISECOND)

enum { DEVICE_NAME_TEXT = 32, ID_WORDS = (MAX_BUFFER_ID + 1) / 64 };

struct jm_connection {
    struct link link;
    bool is_inherited;    /* this process is a child of the one that connected */
    pthread_mutex_t lock; /* the session's line */
    struct session session;
    pthread_mutex_t opening_station;
    _Atomic(struct station *) stations; /* only grows, at the front */
    struct link queues, buffers;
    uint64_t ids_in_use[ID_WORDS];
};

/* The connection's own line to one worker, for buffers, which outlive queues. */
struct station {
    struct station *next;
    char device[DEVICE_NAME_TEXT];
    pthread_mutex_t lock; /* the line, and changes to known_ids */
    struct line line;
    _Atomic uint64_t known_ids[ID_WORDS];
};

struct jm_buffer {
    struct link link;
    jm_connection *connection;
    uint32_t id;
    uint64_t size;
    uint64_t identity; /* equal for two imports of one memfd */
    atomic_bool read_only;
    struct station *station; /* a device buffer's; NULL for a host buffer */
    struct descriptor memfd;
    void *data;
};

struct jm_queue {
    struct link link;
    jm_connection *connection;
    struct station *station;
    struct ring *ring;
    struct descriptor watcher; /* what jm_queue_descriptor gave; fixed once is_watched is set */
    atomic_bool is_watched;
    atomic_bool is_unsettled; /* the last job has its ticket, though the worker's answer has not been read */
    atomic_bool is_lost;
    _Atomic jm_ticket last_ticket;
    _Atomic uint64_t expected_ns; /* how long the latest job's plan took before */

    pthread_mutex_t lock; /* the rest, and changes to last_ticket */
    struct line line;
    struct plan_cache *plans;
    struct cached_plan *recent_plans[QUEUE_DEPTH];
    jm_ticket failures_seen;
    jm_ticket last_recorded; /* up to here, failures are in old_failures */
    struct link old_failures;
    int old_failure_count;
    jm_ticket first_forgotten, last_forgotten; /* failures that have left old_failures lie between these */
};

/* Guards the lists of handles and their mappings, so that fork sees each whole. Held only briefly. */
extern pthread_mutex_t handles_lock;

/* Refuses a NULL or inherited handle. */
#define CHECK_HANDLE(handle) connection_check((handle) ? (handle)->connection : NULL, #handle)
jm_status connection_check(const jm_connection *connection, const char *handle_name);

jm_status connection_open_queue(jm_connection *connection, const char *device, struct line *line,
                                char opened[DEVICE_NAME_TEXT]);

/* The device's station, opened anew if there is none or its worker has gone. */
jm_status station_for(jm_connection *connection, const char *device, struct station **station);

/* Passes on the result of using a line to a worker, where a line that is down means a lost device. */
jm_status worker_result(jm_status status, const struct line *line, const char *device);
jm_status fail_device_lost(const char *device);

/* With the queue's lock held, before anything is sent: reads the replies that earlier calls gave up on. */
jm_status queue_settle(jm_queue *queue, struct failure *failure);

/* With the queue's lock held, when ring_publish asks for it. */
void queue_wake_worker(jm_queue *queue);

/* JM_OK if the queue's worker answers. It takes the queue's lock, and leaves jm_error alone. */
jm_status queue_ping(jm_queue *queue);

/* A sealed memfd and its mapping, which a child of fork does not inherit if handles_lock is held. */
jm_status memfd_make(const char *name, uint64_t size, struct descriptor *memfd);
jm_status memfd_map(int memfd, uint64_t size, bool read_only, void **data);

/* Checks that an operand's buffer can be used on the queue, and makes it known to its worker. */
jm_status buffer_introduce(jm_buffer *buffer, const char *operand_name, jm_queue *queue);

/* Frees the handle without telling any worker. */
void buffer_destroy(jm_buffer *buffer);

#endif
