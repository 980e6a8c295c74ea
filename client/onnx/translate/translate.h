/* Going through a model's nodes, for one set of shapes. */
#pragma once

#include "client/onnx/translate/translation.h"

/* `inputs` are dense and KNOWN; the translation depends only on the values of those that must be known. */
jm_status translate(const struct model *model, const struct value *inputs, const struct target *target,
                    struct translation *translation, struct failure *failure);
void translation_free(struct translation *translation);
