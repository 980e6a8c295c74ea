/* Where the processes of one user meet at a daemon that one of them started. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define PRIVATE_SOCKET "jm.sock"

enum {
    SOCKET_PATH_BYTES = sizeof((struct sockaddr_un *)0)->sun_path,
    PRIVATE_FOLDER_BYTES = SOCKET_PATH_BYTES - sizeof PRIVATE_SOCKET
};

/* What the batch system or MPI calls this process's job, or NULL. */
const char *batch_job(void);

/* Goes on from `hash` with what decides which GPUs this process may use. */
uint64_t hash_visible_gpus(uint64_t hash);

/* The same for processes of one user, release and batch job that see the same GPUs. */
void name_private_folder(char folder[PRIVATE_FOLDER_BYTES]);

/* Whether nobody else can have put anything there. */
static inline bool is_private_folder(const struct stat *about) {
    return S_ISDIR(about->st_mode) && about->st_uid == geteuid() && !(about->st_mode & 077);
}

/* Gives the socket's path in that folder, and whether the folder exists and is private. */
bool find_private_socket(char socket[SOCKET_PATH_BYTES]);
