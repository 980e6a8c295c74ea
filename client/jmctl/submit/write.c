#include "client/jmctl/submit/write.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "client/jmctl/files/formats.h"
#include "client/jmctl/files/npy.h"
#include "client/jmctl/files/number.h"
#include "client/jmctl/files/safetensors.h"
#include "client/jmctl/submit/interrupt.h"
#include "client/jmctl/submit/tensor.h"
#include "kernels/reference/elements.h"

#define SAFETENSORS ".safetensors"

static bool ends_in(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

static bool opens(const char *source) {
    struct matrix_file file;
    struct failure ignored;
    bool opened = !matrix_file_open(&file, source, &(struct text_options){.operand = ""}, &ignored);
    matrix_file_close(&file);
    return opened;
}

/* FILE:NAME looks as if it would leave the file's other tensors alone, so it must not lose them. */
static jm_status check_tensor_name(const struct target *target, const char *destination,
                                   struct failure *failure) {
    json_t *name = json_string(target->tensor_name);
    bool valid = name && *target->tensor_name && strcmp(target->tensor_name, "__metadata__") != 0;
    json_decref(name);
    if (!valid)
        return BAD_ARGUMENT(failure, "a tensor cannot have that name");
    struct stat facts;
    bool has_contents = stat(target->path, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size;
    if (has_contents && !(opens(target->path) && opens(destination)))
        return BAD_ARGUMENT(failure, "what else the file holds would be lost; save to a new file");
    return JM_OK;
}

jm_status target_choose(struct target *target, const struct matrix *matrix, struct failure *failure) {
    const char *path = matrix->destination, *named = strcasestr(path, SAFETENSORS ":");
    size_t length = named ? named - path + strlen(SAFETENSORS) : strlen(path);
    if (length >= sizeof target->path)
        return BAD_ARGUMENT(failure, "the path is too long");
    *target = (struct target){0};
    memcpy(target->path, path, length);
    if (ends_in(target->path, SAFETENSORS)) {
        target->tensor_name = named ? path + length + 1 : matrix->name;
        if (!safetensors_stored_type(matrix->tensor.type))
            return BAD_ARGUMENT(failure, "safetensors has no %s; save it as .npy, or give --type %s=c64",
                                type_name(matrix->tensor.type), matrix->name);
        return named ? check_tensor_name(target, path, failure) : JM_OK;
    }
    if (ends_in(path, ".gz") || ends_in(path, ".npz") || ends_in(path, ".mtx") || strcasestr(path, ".npz:"))
        return BAD_ARGUMENT(
            failure, "jmctl only reads that format; it writes .npy, .safetensors, .txt, .csv and .tsv");
    target->separator = ends_in(path, ".csv")   ? ','
                        : ends_in(path, ".tsv") ? '\t'
                        : ends_in(path, ".txt") ? ' '
                                                : 0;
    char shape[SHAPE_TEXT];
    if (target->separator && matrix->shape.rank > 2)
        return BAD_ARGUMENT(failure, "%s is %s, but text holds only 2 dimensions; save it as .npy",
                            matrix->name, shape_text(&matrix->shape, shape));
    return JM_OK;
}

static bool may_go_on(FILE *stream) {
    return !ferror(stream) && !interrupted();
}

static void write_values(FILE *stream, const struct matrix *matrix, jm_type stored) {
    const jm_tensor *tensor = &matrix->tensor;
    size_t size = type_size(tensor->type);
    bool is_dense = tensor_is_dense(tensor, false);
    struct walk walk = {.tensor = tensor};
    char gathered[CHUNK_VALUES * LARGEST_ELEMENT], widened[sizeof gathered];
    for (uint64_t done = 0, total = tensor_count(tensor), count; done < total && may_go_on(stream);
         done += count) {
        count = total - done < CHUNK_VALUES ? total - done : CHUNK_VALUES;
        for (uint64_t i = 0; !is_dense && i < count; i++)
            memcpy(gathered + i * size, walk_next(&walk), size);
        elements_convert(stored, widened, tensor->type,
                         is_dense ? (char *)jm_buffer_data(tensor->buffer) + done * size : gathered, count);
        fwrite(widened, type_size(stored), count, stream);
    }
}

/* A vector is saved as a column, as numpy.savetxt does. */
static void write_text(FILE *stream, const struct matrix *matrix, char separator) {
    uint64_t columns = matrix->shape.rank == 2 ? matrix->shape.sizes[1] : 1,
             total = tensor_count(&matrix->tensor);
    struct walk walk = {.tensor = &matrix->tensor};
    char text[NUMBER_TEXT];
    for (uint64_t i = 1; i <= total && may_go_on(stream); i++)
        fprintf(stream, "%s%c", cell_text(matrix->tensor.type, walk_next(&walk), i == 1, text),
                i % columns ? separator : '\n');
}

bool target_write(const struct target *target, const struct matrix *matrix, FILE *stream) {
    jm_type type = matrix->tensor.type;
    if (target->separator) {
        write_text(stream, matrix, target->separator);
    } else if (target->tensor_name) {
        if (!safetensors_write_header(stream, target->tensor_name, type, &matrix->shape))
            return false;
        write_values(stream, matrix, safetensors_stored_type(type));
    } else {
        npy_write_header(stream, type, &matrix->shape);
        write_values(stream, matrix, npy_stored_type(type));
    }
    return true;
}
