/* Names and cells in messages. */
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <wctype.h>

#include "client/jmctl/submit/task.h"

const char *escaped(const char *text, char copy[FAILURE_TEXT]) {
    int error = errno, used = 0;
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", 0), previous = uselocale(utf8);
    for (int length; *text && used < FAILURE_TEXT - (int)sizeof "\\xff..."; text += length) {
        wchar_t character;
        length = mbtowc(&character, text, 4);
        bool is_plain = length > 0 && (length == 1 ? iswprint(character) : iswalnum(character));
        length = is_plain ? length : 1;
        used += is_plain ? snprintf(copy + used, FAILURE_TEXT - used, "%.*s", length, text)
                         : snprintf(copy + used, FAILURE_TEXT - used, "\\x%02x", (unsigned char)*text);
    }
    snprintf(copy + used, FAILURE_TEXT - used, "%s", *text ? "..." : "");
    uselocale(previous);
    if (utf8)
        freelocale(utf8);
    errno = error;
    return copy;
}
