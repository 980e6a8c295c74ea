/* The ONNX operators that jm runs, in one table for each family. */
#pragma once

#include "client/onnx/translate/model.h"

/* NULL if there is none of that name. */
const struct operation *find_operation(const char *name);

bool is_product(const struct operation *operation);
