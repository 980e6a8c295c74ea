/* The tensor cores' instructions, with the layouts of the PTX manual. Each takes 32 bytes of K. Its sums are
 * exact until they are rounded once, which is a little better than the hardware does. */
#include <stdio.h>
#include <string.h>

#include "kernels/reference/elements.h"
#include "tests/cuda/emulator/machine.h"

enum { ROWS = 16, MOST_COLS = 256, K_BYTES = 32, MOST_WARPS = 64, MOST_PRODUCTS = 64 };

static void need_all(void *const lanes[LANES]) {
    for (int lane = 0; lane < LANES; lane++)
        if (!lanes[lane])
            emulator_fail("a matrix instruction needs the whole warp");
}

struct move {
    bool stores, transposes;
    void *const *registers;
    int count;
    uint32_t line;
};

static void move_for_warp(void *const lanes[LANES]) {
    need_all(lanes);
    const struct move *first = lanes[0];
    for (int line = 0; line < first->count * 8; line++) {
        uint16_t *shared = (uint16_t *)shared_at(((const struct move *)lanes[line])->line, 16, 16);
        for (int i = 0; i < 8; i++) {
            int row = first->transposes ? i : line % 8, col = first->transposes ? line % 8 : i;
            const struct move *holder = lanes[row * 4 + col / 2];
            uint16_t *half = (uint16_t *)holder->registers[line / 8] + col % 2;
            memcpy(first->stores ? shared + i : half, first->stores ? half : shared + i, sizeof *half);
        }
    }
}

void move_matrices(const char *opcode, void *const *registers, int count, uint32_t line) {
    struct move move = {opcode[0] == 's', strstr(opcode, ".trans"), registers, count, line};
    warp_meet(~0U, move_for_warp, &move);
}

/* One warp's product. tf32 is JM_F32. */
struct product {
    int cols, depth;
    jm_type types[2];
};

static struct product parse(const char *opcode) {
    static const struct {
        const char *name;
        jm_type type;
    } names[] = {{".bf16", JM_BF16}, {".f16", JM_F16}, {".tf32", JM_F32}, {".e4m3", JM_E4M3},
                 {".e5m2", JM_E5M2}, {".s8", JM_S8},   {".u8", JM_U8}};
    struct product product = {0};
    const char *word = strstr(opcode, "aligned.m");
    int found = 0, rows = 0;
    sscanf(word, "aligned.m%dn%dk%d", &rows, &product.cols, &product.depth); // NOLINT(cert-err34-c)
    for (; found < 2 && (word = strchr(word + 1, '.'));)
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            if (strncmp(word, names[i].name, strlen(names[i].name)) == 0)
                product.types[found++] = names[i].type;
    if (found < 2 || rows < ROWS)
        emulator_fail("there is no stand-in for %s", opcode);
    return product;
}

static float decode(jm_type type, const char *bytes) {
    if (type != JM_BF16 && type != JM_F32) {
        jm_number number = element_read(type, bytes);
        return (float)number_real(&number);
    }
    union {
        uint32_t bits;
        float value;
    } word = {type == JM_BF16 ? (uint32_t) * (const uint16_t *)bytes << 16
                              : *(const uint32_t *)bytes & ~0x1fffU};
    return word.value;
}

static float factors[2][MOST_COLS][K_BYTES]; /* a's rows and b's columns */

/* A lane's sum number `i`, as in device/sums.cuh. `from` may be NULL. */
static void add_product(const struct product *product, int lane, int i, const void *from, void *to) {
    const float *row = factors[0][lane / 4 + i % 4 / 2 * 8],
                *col = factors[1][i / 4 * 8 + lane % 4 * 2 + i % 2];
    double sum = 0;
    for (int k = 0; k < product->depth; k++)
        sum += (double)row[k] * col[k];
    if (product->types[0] == JM_S8 || product->types[0] == JM_U8)
        *(uint32_t *)to = (from ? *(const uint32_t *)from : 0) + (uint32_t)(int32_t)sum;
    else
        *(float *)to = (float)((from ? *(const float *)from : 0) + sum);
}

struct mma {
    const char *opcode;
    void *const *d, *const *factors[2], *const *c;
};

static void mma_for_warp(void *const lanes[LANES]) {
    need_all(lanes);
    struct product product = parse(((const struct mma *)lanes[0])->opcode);
    int size = type_size(product.types[0]);
    for (int factor = 0; factor < 2; factor++)
        for (int line = 0, eights = 2 - factor; line < eights * 8; line++)
            for (int byte = 0; byte < product.depth * size; byte += size) {
                const struct mma *holder = lanes[line % 8 * 4 + byte % 16 / 4];
                const char *word = holder->factors[factor][byte / 16 * eights + line / 8];
                factors[factor][line][byte / size] = decode(product.types[factor], word + byte % 4);
            }
    for (int lane = 0; lane < LANES; lane++) {
        const struct mma *mma = lanes[lane];
        for (int i = 0; i < 4; i++)
            add_product(&product, lane, i, mma->c[i], mma->d[i]);
    }
}

void mma_sync(const char *opcode, void *const *d, void *const *a, void *const *b, void *const *c) {
    warp_meet(~0U, mma_for_warp, &(struct mma){opcode, d, {a, b}, c});
}

/* A warp's. */
static struct queue {
    struct started {
        struct wgmma_operands operands;
        char *sums[LANES]; /* each lane's are an array */
        char a[LANES][4][4];
        unsigned group;
    } products[MOST_PRODUCTS];
    unsigned started, done, groups;
} queues[MOST_WARPS];

static struct queue *own_queue(void) {
    return &queues[(self->warp * self->launch->cluster + self->rank) % MOST_WARPS];
}

static void start_for_warp(void *const lanes[LANES]) {
    need_all(lanes);
    struct queue *queue = own_queue();
    if (queue->started - queue->done == MOST_PRODUCTS)
        emulator_fail("too many products are in flight");
    struct started *product = &queue->products[queue->started++ % MOST_PRODUCTS];
    *product = (struct started){*(const struct wgmma_operands *)lanes[0], .group = queue->groups};
    for (int lane = 0; lane < LANES; lane++) {
        const struct wgmma_operands *own = lanes[lane];
        product->sums[lane] = own->sums[0];
        for (int i = 0; i < 4 && own->a; i++)
            memcpy(product->a[lane][i], own->a[i], sizeof **product->a);
    }
}

void wgmma_start(const struct wgmma_operands *operands) {
    warp_meet(~0U, start_for_warp, (void *)operands);
}

static void end_group_for_warp(void *const lanes[LANES]) {
    need_all(lanes);
    own_queue()->groups++;
}

void wgmma_end_group(void) {
    warp_meet(~0U, end_group_for_warp, own_queue());
}

/* Where a descriptor puts one byte of K, of a's row or b's column. */
static const char *described(uint64_t descriptor, bool transposed, uint32_t line, uint32_t byte) {
    uint32_t start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16,
             stride = (descriptor >> 32 & 0x3fff) * 16, width = 256 >> (descriptor >> 62);
    if (width == 256)
        emulator_fail("there is no stand-in for tiles that are not swizzled");
    uint32_t offset =
        transposed ? line * 2 / width * leading + line * 2 % width + byte / 16 * stride + byte / 2 % 8 * width
                   : line / 8 * stride + line % 8 * width + byte;
    return shared_at(self->rank << RANK_SHIFT | swizzle(start + offset, width), 1, 1);
}

static const char *factor_byte(const struct started *started, int factor, uint32_t line, uint32_t byte) {
    const struct wgmma_operands *operands = &started->operands;
    if (factor == 0 && operands->a)
        return &started->a[line % 8 * 4 + byte % 16 / 4][byte / 16 * 2 + line / 8][byte % 4];
    return described(operands->descriptors[factor], operands->transposed[factor],
                     line + (factor ? 0 : self->warp % 4 * ROWS), byte);
}

static void perform(const struct started *started) {
    const struct wgmma_operands *operands = &started->operands;
    struct product product = parse(operands->opcode);
    int size = type_size(product.types[0]);
    for (int factor = 0; factor < 2; factor++)
        for (int line = 0; line < (factor ? product.cols : ROWS); line++)
            for (int byte = 0; byte < K_BYTES; byte += size)
                factors[factor][line][byte / size] =
                    decode(product.types[factor], factor_byte(started, factor, line, byte));
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < product.cols / 2; i++) {
            char *sum = started->sums[lane] + i * sizeof(float);
            add_product(&product, lane, i, operands->adds ? sum : NULL, sum);
        }
}

static void await_for_warp(void *const lanes[LANES]) {
    need_all(lanes);
    for (struct queue *queue = own_queue(); queue->done != queue->started; queue->done++) {
        const struct started *product = &queue->products[queue->done % MOST_PRODUCTS];
        if (queue->groups - product->group <= *(const unsigned *)lanes[0])
            break;
        perform(product);
    }
}

void wgmma_await(unsigned pending_groups) {
    warp_meet(~0U, await_for_warp, &pending_groups);
}

bool matrices_reset(void) {
    bool had_products = false;
    for (struct queue *queue = queues; queue < queues + MOST_WARPS; queue++) {
        had_products |= queue->done != queue->started;
        queue->done = queue->started;
    }
    return had_products;
}
