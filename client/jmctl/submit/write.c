#include "client/jmctl/submit/write.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "client/jmctl/files/formats.h"
#include "client/jmctl/files/npy.h"
#include "client/jmctl/files/number.h"
#include "client/jmctl/files/safetensors.h"
#include "client/jmctl/submit/tensor.h"
#include "kernels/reference/elements.h"

#define SAFETENSORS ".safetensors"

static bool ends_in(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

/* Those of other programs' formats, which must not get .npy contents. */
static bool has_foreign_ending(const char *path) {
    static const char *const endings[] = {".gz",   ".bz2", ".xz",  ".zst", ".zip", ".npz",  ".mtx",
                                          ".xlsx", ".xls", ".ods", ".mat", ".h5",  ".hdf5", ".parquet",
                                          ".json", ".pt",  ".pth", ".pkl", ".rds"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (ends_in(path, endings[i]))
            return true;
    return strcasestr(path, ".npz:");
}

static jm_status check_tensor_name(const char *text, struct failure *failure) {
    json_t *name = json_string(text);
    bool valid = name && *text && strcmp(text, "__metadata__") != 0;
    json_decref(name);
    return valid ? JM_OK : INVALID("a tensor cannot have that name");
}

jm_status target_choose(struct target *target, const struct matrix *matrix, struct failure *failure) {
    const char *path = matrix->destination, *named = strcasestr(path, SAFETENSORS ":");
    size_t length = named ? named - path + strlen(SAFETENSORS) : strlen(path);
    if (length >= sizeof target->path)
        return INVALID("the path is too long");
    *target = (struct target){.was_named = named != NULL, .contents = {{.matrix = matrix}}, .count = 1};
    memcpy(target->path, path, length);
    if (ends_in(target->path, SAFETENSORS)) {
        target->contents->tensor_name = named ? path + length + 1 : matrix->name;
        if (!safetensors_stored_type(matrix->tensor.type))
            return INVALID("safetensors has no %s; save it as .npy, or give --type %s=c64",
                           type_name(matrix->tensor.type), matrix->name);
        return check_tensor_name(target->contents->tensor_name, failure);
    }
    if (has_foreign_ending(path))
        return INVALID("jmctl does not write that format; it writes .npy, .safetensors, .txt, .csv and .tsv");
    target->separator = ends_in(path, ".csv")   ? ','
                        : ends_in(path, ".tsv") ? '\t'
                        : ends_in(path, ".txt") ? ' '
                                                : 0;
    char shape[SHAPE_TEXT];
    if (target->separator && matrix->shape.rank > 2)
        return INVALID("%s is %s, but text holds only 2 dimensions; save it as .npy", matrix->name,
                       shape_text(&matrix->shape, shape));
    return JM_OK;
}

static int stored_size(const struct content *content) {
    return type_size(safetensors_stored_type(content->matrix->tensor.type));
}

bool target_join(struct target *target, const struct target *other) {
    const struct content *added = other->contents;
    for (const struct content *held = target->contents; held < target->contents + target->count; held++)
        if (!held->tensor_name || !added->tensor_name || strcmp(held->tensor_name, added->tensor_name) == 0)
            return false;
    int place = target->count++; /* the widest come first, so that all are aligned */
    for (; place && stored_size(&target->contents[place - 1]) < stored_size(added); place--)
        target->contents[place] = target->contents[place - 1];
    target->contents[place] = *added;
    target->was_named |= other->was_named;
    return true;
}

/* FILE:NAME looks as if it would leave the rest alone. FILE alone may replace anything but several tensors.
 */
bool target_loses_tensors(const struct target *target) {
    struct stat facts;
    if (!target->contents->tensor_name || stat(target->path, &facts) < 0 || !S_ISREG(facts.st_mode) ||
        !facts.st_size)
        return false;
    size_t held = 0, replaced = 0;
    for (int i = 0; i < target->count; i++) {
        char source[2 * PATH_MAX];
        struct matrix_file file;
        struct failure ignored;
        snprintf(source, sizeof source, "%s:%s", target->path, target->contents[i].tensor_name);
        replaced += !matrix_file_open(&file, source, &(struct text_options){.operand = ""}, &ignored);
        held = file.tensors;
        matrix_file_close(&file);
    }
    return target->was_named ? !held || replaced < held : held > 1 && replaced < held;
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

static bool write_tensors(FILE *stream, const struct content *contents, int count) {
    struct saved_tensor tensors[MAX_MATRICES] = {0};
    for (int i = 0; i < count; i++)
        tensors[i] = (struct saved_tensor){contents[i].tensor_name, contents[i].matrix->tensor.type,
                                           &contents[i].matrix->shape};
    if (!safetensors_write_header(stream, tensors, count))
        return false;
    for (int i = 0; i < count; i++)
        write_values(stream, contents[i].matrix, safetensors_stored_type(tensors[i].type));
    return true;
}

bool target_write(const struct target *target, FILE *stream) {
    const struct matrix *matrix = target->contents->matrix;
    if (target->contents->tensor_name)
        return write_tensors(stream, target->contents, target->count);
    if (target->separator) {
        write_text(stream, matrix, target->separator);
    } else {
        npy_write_header(stream, matrix->tensor.type, &matrix->shape);
        write_values(stream, matrix, npy_stored_type(matrix->tensor.type));
    }
    return true;
}
