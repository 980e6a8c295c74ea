/* Talks to peer_torch.py, a line each way. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/bench/peer_cpu.h"

void torch_open(struct torch *torch, const char *isa) {
    /* Results that PyTorch allocates reuse their pages. */
    setenv("GLIBC_TUNABLES", "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x400000000", 0);
    script_start(&torch->script, "jm-bench/peer_torch.py", "ONEDNN_MAX_CPU_ISA", isa);
    script_hear(&torch->script, torch->openblas_path, sizeof torch->openblas_path);
    script_hear(&torch->script, torch->library_path, sizeof torch->library_path);
    script_hear(&torch->script, torch->name, sizeof torch->name);
}

void torch_close(struct torch *torch) {
    script_kill(&torch->script);
}

static void await_answer(const struct torch *torch) {
    char answer[16];
    if (!script_hear(&torch->script, answer, sizeof answer))
        bench_fatal("PyTorch has stopped");
}

void torch_store(const struct torch *torch) {
    fputs("[\"store\"]\n", torch->script.commands);
    await_answer(torch);
}

static void run_torch(void *context, int repeats) {
    const struct attempt *attempt = context;
    const struct torch *torch = attempt->library;
    fprintf(torch->script.commands, "[\"run\", %d]\n", repeats);
    await_answer(torch);
}

static void print_list(FILE *stream, const int64_t *values, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        fprintf(stream, "%s%" PRId64 "%s", i ? "" : ", [", values[i], i + 1 < count ? ", " : "]");
}

bool torch_attempt(struct attempt *attempt, const struct torch *torch, const char *method,
                   const struct product *product) {
    if (!torch->name[0])
        return false;
    int descriptors[PRODUCT_D + 1];
    fprintf(torch->script.commands, "[\"%s\"", method);
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        const jm_tensor *tensor = &product->operands[place].tensor;
        bench_must(jm_buffer_share(tensor->buffer, &descriptors[place]), "cannot share a buffer");
        fprintf(torch->script.commands, ", [\"/proc/%d/fd/%d\", \"%s\"", getpid(), descriptors[place],
                type_name(tensor->type));
        print_list(torch->script.commands, tensor->sizes, tensor->rank);
        print_list(torch->script.commands, tensor->strides, tensor->rank);
        fputc(']', torch->script.commands);
    }
    fputs("]\n", torch->script.commands);
    await_answer(torch);
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++)
        close(descriptors[place]);
    *attempt = (struct attempt){torch->name, product, torch, {run_torch, attempt, 0}};
    return true;
}
