#include "client/jmctl/files/safetensors.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "client/jmctl/files/member.h"

enum { MAX_HEADER_MIB = 16 };

#define DTYPE(ID, name, bytes, detail, npy, safetensors) [JM_##ID] = (safetensors),
static const char *const dtypes[TYPE_END] = {"", ELEMENT_TYPES(DTYPE)};

bool safetensors_starts(const char start[SAFETENSORS_START]) {
    return memcmp(start + 4, "\0\0\0\0{", 5) == 0;
}

static jm_status damaged_header(const char *cause, struct failure *failure) {
    return INVALID("its safetensors header is damaged: %s", cause);
}

static jm_status take_shape(const json_t *sizes, struct matrix_file *file, struct failure *failure) {
    if (json_array_size(sizes) > JM_MAX_RANK)
        return INVALID("it has more than the %d dimensions that jm takes", JM_MAX_RANK);
    bool valid = json_is_array(sizes);
    file->shape.rank = json_array_size(sizes);
    for (uint32_t i = 0; i < file->shape.rank; i++) {
        const json_t *size = json_array_get(sizes, i);
        file->shape.sizes[i] = json_integer_value(size);
        valid = valid && json_is_integer(size) && file->shape.sizes[i] >= 0;
    }
    if (!valid)
        return damaged_header("a shape is not a list of sizes", failure);
    return shape_count(&file->shape, &file->count) ? JM_OK : INVALID("its shape is too large");
}

/* `data` is where in the stream the tensors begin. */
static jm_status take_tensor(json_t *tensor, uint64_t data, struct matrix_file *file,
                             struct failure *failure) {
    const char *dtype;
    json_t *sizes;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(tensor, &error, 0, "{ss so s[II!]}", "dtype", &dtype, "shape", &sizes, "data_offsets",
                       &begin, &end) < 0)
        return damaged_header(error.text, failure);
    for (int type = 0; type < TYPE_END; type++)
        if (*dtypes[type] && strcmp(dtype, dtypes[type]) == 0)
            file->type = type;
    if (!file->type)
        return INVALID("its dtype '%.40s' is not one of jm's types", dtype);
    jm_status status = take_shape(sizes, file, failure);
    if (status)
        return status;
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != file->count * type_size(file->type))
        return damaged_header("a tensor's offsets do not match its shape", failure);
    status = matrix_file_check_size(file, data + begin, failure);
    /* Until its own values are reached, a tensor does not add to what an archive may expand to. */
    uint64_t count = file->count;
    file->count = 0;
    if (!status)
        status = matrix_file_skip(file, begin, failure);
    file->count = count;
    return status;
}

static jm_status pick_tensor(struct matrix_file *file, json_t *header, const char *member, json_t **picked,
                             struct failure *failure) {
    struct member_choice choice = {.wanted = member};
    const char *name;
    json_t *tensor;
    json_object_foreach(header, name, tensor) {
        if (strcmp(name, "__metadata__") != 0 && member_offer(&choice, name, strlen(name)))
            *picked = tensor;
    }
    file->tensors = choice.count;
    return member_settle(&choice, failure);
}

jm_status safetensors_read_header(struct matrix_file *file, const char *member, struct failure *failure) {
    uint64_t length;
    jm_status status = matrix_file_read_header(file, &length, sizeof length, failure);
    if (status)
        return status;
    if (length > MAX_HEADER_MIB << 20)
        return INVALID("its safetensors header is longer than %d MiB", MAX_HEADER_MIB);
    char *text = malloc(length + 1);
    status = text ? matrix_file_read_header(file, text, length, failure) : FAIL_NO_MEMORY(failure);
    json_error_t error;
    json_t *header = status ? NULL : json_loadb(text, length, JSON_REJECT_DUPLICATES, &error), *tensor = NULL;
    free(text);
    if (!status)
        status = header ? pick_tensor(file, header, member, &tensor, failure)
                        : damaged_header(error.text, failure);
    if (!status)
        status = take_tensor(tensor, sizeof length + length, file, failure);
    json_decref(header);
    return status;
}

jm_type safetensors_stored_type(jm_type type) {
    return type == JM_C32 ? JM_C64 : *dtypes[type] ? type : JM_TYPE_NONE;
}

/* `end` is where the values so far end. */
static json_t *describe(const struct saved_tensor *tensor, json_int_t *end) {
    jm_type stored = safetensors_stored_type(tensor->type);
    json_t *sizes = json_array();
    json_int_t begin = *end, bytes = type_size(stored);
    for (uint32_t i = 0; i < tensor->shape->rank; i++) {
        if (json_array_append_new(sizes, json_integer(tensor->shape->sizes[i])) < 0) {
            json_decref(sizes);
            return NULL;
        }
        bytes *= tensor->shape->sizes[i];
    }
    *end += bytes;
    return json_pack("{ss so s[II]}", "dtype", dtypes[stored], "shape", sizes, "data_offsets", begin, *end);
}

bool safetensors_write_header(FILE *stream, const struct saved_tensor *tensors, int count) {
    json_t *header = json_object();
    json_int_t end = 0;
    bool built = true;
    for (int i = 0; built && i < count; i++)
        built = json_object_set_new(header, tensors[i].name, describe(&tensors[i], &end)) == 0;
    char *text = built ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    if (!text)
        return false;
    uint64_t length = (strlen(text) + 7) / 8 * 8; /* spaces align the values */
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s", (int)length, text);
    free(text);
    return true;
}
