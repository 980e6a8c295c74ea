#include "client/onnx/operators/operators.h"

#include "client/onnx/operators/family.h"

static const struct operation *find_in(const struct operation *family, const char *name) {
    for (; family->name; family++)
        if (strcmp(family->name, name) == 0)
            return family;
    return NULL;
}

const struct operation *find_operation(const char *name) {
    static const struct operation *const families[] = {
        elementwise_operations, view_operations,      shape_operations, lookup_operations,
        product_operations,     reduction_operations, norm_operations};
    const struct operation *found = NULL;
    for (size_t i = 0; !found && i < sizeof families / sizeof *families; i++)
        found = find_in(families[i], name);
    return found;
}

bool is_product(const struct operation *operation) {
    return find_in(product_operations, operation->name);
}
