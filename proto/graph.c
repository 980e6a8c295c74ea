#include "proto/graph.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { SOURCE_TEXT = 48 };

bool scalar_minds_zero(const char *name) {
    return strcmp(name, "alpha") == 0 || strcmp(name, "beta") == 0;
}

static const char *name_of(const struct bound_source *source, int argument_count, char text[SOURCE_TEXT]) {
    if (source->index >= argument_count)
        return "a buffer that the graph keeps";
    snprintf(text, SOURCE_TEXT, "argument number %d", source->index + 1);
    return text;
}

int sources_compare(const void *left, const void *right) {
    const struct bound_source *one = left, *other = right;
    if (one->identity != other->identity)
        return one->identity < other->identity ? -1 : 1;
    return (one->offset > other->offset) - (one->offset < other->offset);
}

static bool reaches_past(const struct bound_source *earlier, const struct bound_source *later,
                         uint64_t byte) {
    return earlier && earlier->identity == later->identity && earlier->offset + earlier->size > byte;
}

static jm_status check_overlap(const struct bound_source *sources, int count, int argument_count,
                               struct failure *failure) {
    /* A written source that passes overlaps nothing, so only the one that reaches furthest matters. */
    const struct bound_source *furthest = NULL;
    for (const struct bound_source *source = sources; source < sources + count; source++) {
        if (!source->size)
            continue;
        if (reaches_past(furthest, source, source->offset) && (source->is_written || furthest->is_written)) {
            char texts[2][SOURCE_TEXT];
            return INVALID("%s is written, but overlaps %s; to work in place, use one stand-in for both",
                           name_of(source->is_written ? source : furthest, argument_count, texts[0]),
                           name_of(source->is_written ? furthest : source, argument_count, texts[1]));
        }
        if (!reaches_past(furthest, source, source->offset + source->size))
            furthest = source;
    }
    return JM_OK;
}

jm_status sources_check(const struct bound_source *sources, int count, int argument_count,
                        struct failure *failure) {
    for (const struct bound_source *source = sources; source < sources + count; source++) {
        char text[SOURCE_TEXT];
        if (source->offset > source->buffer_size || source->size > source->buffer_size - source->offset)
            return INVALID("%s reaches outside its buffer of %" PRIu64 " bytes: it needs %" PRIu64
                           " from its offset, %" PRIu64,
                           name_of(source, argument_count, text), source->buffer_size, source->size,
                           source->offset);
        if (source->is_written && source->read_only)
            return INVALID("%s is written, but is read-only", name_of(source, argument_count, text));
    }
    return check_overlap(sources, count, argument_count, failure);
}
