/* What broken.cl can be told to do wrong. */
#pragma once

enum mistake {
    NO_MISTAKE,
    BASE,
    NARROW,
    RAGGED,
    TALL,
    PITCH,
    SHORT_PITCH,
    COLUMN,
    UNEVEN,
    OTHER_SUB_GROUP,
    ABSENT_LANE,
    MISALIGNED
};
