#include "client/jmctl/files/member.h"

#include <string.h>

bool member_offer(struct member_choice *choice, const char *name, size_t length) {
    size_t used = strlen(choice->list);
    if (choice->listed == choice->count++ && used + length + sizeof ", " <= sizeof choice->list)
        snprintf(choice->list + used, sizeof choice->list - used, "%s%.*s", choice->listed++ ? ", " : "",
                 (int)length, name);
    bool matches =
        !choice->wanted || (strlen(choice->wanted) == length && !memcmp(choice->wanted, name, length));
    choice->matches += matches;
    return matches;
}

jm_status member_settle(const struct member_choice *choice, struct failure *failure) {
    char more[48] = "";
    if (choice->listed < choice->count)
        snprintf(more, sizeof more, " and %zu more", choice->count - choice->listed);
    if (choice->matches == 1)
        return JM_OK;
    if (!choice->count)
        return INVALID("it holds no arrays");
    if (!choice->wanted)
        return INVALID("it holds %zu arrays; pick one as FILE:NAME from %s%s", choice->count, choice->list,
                       more);
    return INVALID("it has %s named '%.100s'; it holds %s%s", choice->matches ? "several arrays" : "no array",
                   choice->wanted, choice->list, more);
}
