#include "tests/bench/product.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/check.h"
#include "kernels/reference/elements.h"
#include "kernels/reference/random.h"

enum { LARGEST_ELEMENT = 16, SLACK_ELEMENTS = 16 }; /* the slack lets a caller offset a tensor */
enum { GRID_SIDE = 8, GRID_BATCHES = 2, GRID_MAX_TERMS = 1 << 16 };

static void *allocate(size_t size) {
    void *memory = malloc(size ? size : 1);
    if (!memory)
        bench_fatal("out of memory");
    return memory;
}

static const char *pattern_of(jm_type type, int place) {
    static char *patterns[TYPE_END][PRODUCT_MAX_OPERANDS];
    if (!patterns[type][place]) {
        patterns[type][place] = allocate((size_t)PATTERN_LENGTH * type_size(type));
        elements_random(type, patterns[type][place], PATTERN_LENGTH, place + 1);
    }
    return patterns[type][place];
}

void pattern_fill(void *data, jm_type type, int place, uint64_t count) {
    for (uint64_t done = 0; done < count; done += PATTERN_LENGTH) {
        uint64_t length = MIN(count - done, PATTERN_LENGTH);
        memcpy((char *)data + done * type_size(type), pattern_of(type, place), length * type_size(type));
    }
}

void bench_device_open(struct bench_device *device, const char *name) {
    bench_must(jm_connect(NULL, &device->connection), "cannot connect");
    bench_must(jm_queue_open(device->connection, name, &device->queue), name);
    bench_must(jm_buffer_host(device->connection, PATTERN_LENGTH * LARGEST_ELEMENT, &device->staging),
               "cannot make a host buffer");
}

void bench_device_close(struct bench_device *device) {
    jm_disconnect(device->connection);
}

void jobs_run(jm_queue *queue, const jm_job *job, int repeats) {
    jm_ticket ticket = 0;
    for (int i = 0; i < repeats; i++)
        bench_must(jm_submit(queue, job, &ticket), "a job was refused");
    bench_must(jm_wait(queue, ticket, -1, NULL), "a job failed");
}

void tensor_copy(const struct bench_device *device, jm_tensor to, jm_tensor from) {
    const jm_operand operands[] = {{"y", to}, {"x", from}};
    const jm_job job = {.struct_size = sizeof job,
                        .kind = JM_APPLY,
                        .program = "y = x",
                        .operands = operands,
                        .operand_count = 2};
    jobs_run(device->queue, &job, 1);
}

static uint64_t element_count(const jm_tensor *tensor) {
    uint64_t count = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        count *= tensor->sizes[i];
    return count;
}

static void fill(const struct product *product, int place, uint64_t count) {
    const struct bench_device *device = product->device;
    jm_buffer *buffer = product->operands[place].tensor.buffer;
    jm_type type = product->operands[place].tensor.type;
    if (!product->on_device) {
        pattern_fill(jm_buffer_data(buffer), type, place, count);
        return;
    }
    int64_t length = (int64_t)MIN(count, PATTERN_LENGTH);
    int64_t repeats = (int64_t)count / length - 1;
    pattern_fill(jm_buffer_data(device->staging), type, place, length);
    jm_tensor first = jm_matrix(buffer, 0, type, 1, length);
    tensor_copy(device, first, jm_matrix(device->staging, 0, type, 1, length));
    if (repeats > 0)
        tensor_copy(device, jm_matrix(buffer, length * type_size(type), type, repeats, length), first);
}

static void add_operand(struct product *product, const char *name, jm_tensor tensor, bool random) {
    int place = (int)product->job.operand_count++;
    uint64_t count = element_count(&tensor) + SLACK_ELEMENTS;
    if (count > PATTERN_LENGTH)
        count += PATTERN_LENGTH - 1 - (count - 1) % PATTERN_LENGTH;
    uint64_t size = count * type_size(tensor.type);
    bench_must(product->on_device ? jm_buffer_device(product->device->queue, size, &tensor.buffer)
                                  : jm_buffer_host(product->device->connection, size, &tensor.buffer),
               "cannot make a buffer");
    product->operands[place] = (jm_operand){name, tensor};
    if (random)
        fill(product, place, count);
}

static jm_tensor dense(jm_type type, int rank, const int64_t *sizes, bool transposed) {
    jm_tensor tensor = {.type = type, .rank = rank};
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        tensor.sizes[i] = sizes[i];
        tensor.strides[i] = stride;
        stride *= sizes[i];
    }
    if (transposed) {
        tensor.strides[rank - 2] = 1;
        tensor.strides[rank - 1] = sizes[rank - 2];
    }
    return tensor;
}

static void tensors_of(const struct shape *shape, jm_type input, jm_type output, jm_tensor *tensors) {
    int rank = shape->rank;
    int64_t sizes[JM_MAX_RANK];
    for (int i = 0; i < rank; i++)
        sizes[i] = i == rank - 1 || (i < rank - 2 && shape->a[i] == 1) ? shape->b[i] : shape->a[i];
    tensors[PRODUCT_A] = dense(input, rank, shape->a, shape->transpose_a);
    tensors[PRODUCT_B] = dense(input, rank, shape->b, shape->transpose_b);
    tensors[PRODUCT_D] = dense(output, rank, sizes, false);
}

void product_open_for_any(struct product *product, const struct bench_device *device, bool on_device,
                          const struct shape *shapes, int count, jm_type input, jm_type output) {
    *product = (struct product){.device = device, .on_device = on_device};
    product->job = (jm_job){
        .struct_size = sizeof(jm_job), .kind = count ? JM_GEMM : JM_APPLY, .operands = product->operands};
    if (!count)
        return;
    jm_tensor largest[PRODUCT_D + 1], tensors[PRODUCT_D + 1];
    for (int i = 0; i < count; i++) {
        tensors_of(&shapes[i], input, output, tensors);
        for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
            if (i == 0 || element_count(&tensors[place]) > element_count(&largest[place]))
                largest[place] = tensors[place];
        }
    }
    add_operand(product, "a", largest[PRODUCT_A], true);
    add_operand(product, "b", largest[PRODUCT_B], true);
    add_operand(product, "d", largest[PRODUCT_D], false);
    product_reshape(product, shapes);
}

void product_open(struct product *product, const struct bench_device *device, bool on_device,
                  const struct shape *shape, jm_type input, jm_type output) {
    product_open_for_any(product, device, on_device, shape, shape != NULL, input, output);
}

void product_reshape(struct product *product, const struct shape *shape) {
    jm_type input = product->operands[PRODUCT_A].tensor.type;
    snprintf(product->name, sizeof product->name, "%s %s", type_name(input), shape->name);
    jm_tensor tensors[PRODUCT_D + 1];
    tensors_of(shape, input, product->operands[PRODUCT_D].tensor.type, tensors);
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        tensors[place].buffer = product->operands[place].tensor.buffer;
        product->operands[place].tensor = tensors[place];
    }
}

void product_close(struct product *product) {
    for (size_t i = 0; i < product->job.operand_count; i++)
        jm_buffer_free(product->operands[i].tensor.buffer);
}

void product_add(struct product *product, const char *name, jm_type type, int64_t rows, int64_t columns) {
    if (product->job.operand_count == PRODUCT_MAX_OPERANDS)
        bench_fatal("%s: too many operands", product->name);
    add_operand(product, name, jm_matrix(NULL, 0, type, rows, columns), true);
}

static int64_t depth_of(const struct product *product) {
    const jm_tensor *a = &product->operands[PRODUCT_A].tensor;
    return product->job.kind == JM_GEMM ? a->sizes[a->rank - 1] : 0;
}

double product_flops(const struct product *product) {
    double terms = (double)element_count(&product->operands[PRODUCT_D].tensor) * (double)depth_of(product);
    return terms * (type_is_complex(product->operands[PRODUCT_A].tensor.type) ? 8 : 2);
}

static void run_product(void *context, int repeats) {
    const struct product *product = context;
    jobs_run(product->device->queue, &product->job, repeats);
}

struct contender product_contender(struct product *product) {
    return (struct contender){run_product, product, 0};
}

/* Checks */

static void read_memory(const void *data, uint64_t offset, void *to, size_t size) {
    memcpy(to, (const char *)data + offset, size);
}

struct result result_in_memory(const char *author, const void *data) {
    return (struct result){author, read_memory, data};
}

/* A product's result is d; an apply job's is its first operand. */
static int result_place(const struct product *product) {
    return product->job.kind == JM_GEMM ? PRODUCT_D : 0;
}

static void read_device(const void *context, uint64_t offset, void *to, size_t size) {
    const struct product *product = context;
    const jm_tensor *result = &product->operands[result_place(product)].tensor;
    jm_buffer *staging = product->device->staging;
    tensor_copy(product->device, jm_matrix(staging, 0, result->type, 1, 1),
                jm_matrix(result->buffer, offset, result->type, 1, 1));
    memcpy(to, jm_buffer_data(staging), size);
}

static void read_pattern(const void *pattern, uint64_t offset, void *to, size_t size) {
    read_memory(pattern, offset % (PATTERN_LENGTH * size), to, size);
}

/* The operand's share of the grid, as a dense tensor with no data yet. The grid takes in all of K. */
static jm_tensor grid_of(const struct product *product, int place) {
    const jm_tensor *whole = &product->operands[place].tensor;
    jm_tensor grid = {.type = whole->type, .rank = whole->rank};
    int rank = (int)whole->rank;
    int depth_axis = product->job.kind == JM_GEMM && place <= PRODUCT_B ? rank - 1 - place : -1;
    int64_t side = depth_of(product) > GRID_MAX_TERMS ? 2 : GRID_SIDE, stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int64_t most = i >= rank - 2 ? side : GRID_BATCHES;
        grid.sizes[i] = i == depth_axis ? whole->sizes[i] : MIN(whole->sizes[i], most);
        grid.strides[i] = stride;
        stride *= grid.sizes[i];
    }
    return grid;
}

/* Where the grid's element lies in the whole tensor's buffer. */
static uint64_t byte_offset(const jm_tensor *whole, const jm_tensor *grid, int64_t index) {
    int64_t offset = 0;
    for (uint32_t axis = 0; axis < grid->rank; axis++) {
        int64_t point = index / grid->strides[axis] % grid->sizes[axis];
        if (point > 0)
            offset += point * (whole->sizes[axis] - 1) / (grid->sizes[axis] - 1) * whole->strides[axis];
    }
    return whole->offset + offset * type_size(whole->type);
}

void product_clear_sample(struct product *product) {
    const jm_tensor *d = &product->operands[PRODUCT_D].tensor;
    jm_tensor grid = grid_of(product, PRODUCT_D);
    for (int64_t i = 0; i < grid.sizes[0] * grid.strides[0]; i++)
        memset((char *)jm_buffer_data(d->buffer) + byte_offset(d, &grid, i), 0, type_size(d->type));
}

static void *gather(const jm_tensor *whole, const jm_tensor *grid, struct result source) {
    size_t size = type_size(whole->type);
    int64_t count = grid->sizes[0] * grid->strides[0];
    char *data = allocate(count * size);
    for (int64_t i = 0; i < count; i++)
        source.read(source.context, byte_offset(whole, grid, i), data + i * size, size);
    return data;
}

/* The product's job on its grids. */
struct sample {
    struct check_job check;
    jm_operand grids[PRODUCT_MAX_OPERANDS];
};

static void gather_all(const struct product *product, const struct result *peer, struct sample *sample) {
    sample->check = (struct check_job){product->job, .effort = CHECK_EVERYTHING};
    sample->check.job.operands = sample->grids;
    for (int place = 0; place < (int)product->job.operand_count; place++) {
        const jm_tensor *whole = &product->operands[place].tensor, *grid = &sample->grids[place].tensor;
        struct result pattern = {NULL, read_pattern, pattern_of(whole->type, place)};
        sample->grids[place] = (jm_operand){product->operands[place].name, grid_of(product, place)};
        sample->check.before[place] = gather(whole, grid, pattern);
        if (place != result_place(product))
            continue;
        struct result own = product->on_device ? (struct result){"jm", read_device, product}
                                               : result_in_memory("jm", jm_buffer_data(whole->buffer));
        sample->check.after[place] = gather(whole, grid, peer ? *peer : own);
    }
}

static void free_sample(struct sample *sample) {
    for (size_t i = 0; i < JOB_OPERANDS; i++) {
        free((void *)sample->check.before[i]);
        free((void *)sample->check.after[i]);
    }
}

bool product_check(struct product *product, const struct result *peer) {
    if (!peer)
        run_product(product, 1);
    struct sample sample;
    gather_all(product, peer, &sample);
    struct failure failure;
    bool right = check_job(&sample.check, NULL, &failure) == JM_OK;
    if (!right)
        bench_error("%s: %s's result is wrong, in a sample of it: %s", product->name,
                    peer ? peer->author : "jm", failure.text);
    free_sample(&sample);
    return right;
}

static double real_at(const jm_tensor *grid, const void *data, int64_t row, int64_t column) {
    int64_t index = row * grid->strides[grid->rank - 2] + column;
    return element_read(grid->type, (const char *)data + index * type_size(grid->type)).as.real;
}

double product_error(const struct product *product, const struct result *peer) {
    struct sample sample = {0};
    gather_all(product, peer, &sample);
    const jm_tensor *a = &sample.grids[PRODUCT_A].tensor, *b = &sample.grids[PRODUCT_B].tensor,
                    *d = &sample.grids[PRODUCT_D].tensor;
    double errors = 0, values = 0;
    for (int64_t row = 0; d->rank >= 2 && row < d->sizes[d->rank - 2]; row++) {
        for (int64_t column = 0; column < d->sizes[d->rank - 1]; column++) {
            double sum = 0;
            for (int64_t k = 0; k < depth_of(product); k++)
                sum += real_at(a, sample.check.before[PRODUCT_A], row, k) *
                       real_at(b, sample.check.before[PRODUCT_B], k, column);
            errors += pow(real_at(d, sample.check.after[PRODUCT_D], row, column) - sum, 2);
            values += sum * sum;
        }
    }
    free_sample(&sample);
    return sqrt(errors / values);
}
