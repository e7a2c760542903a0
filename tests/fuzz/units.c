/* Numbers, durations and sizes. A duration as it is shown must read back nearly the same. */
#include <math.h>

#include "syncset/base/units.h"
#include "tests/fuzz/support/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autofree char *text = g_strndup((const char *)data, bytes);
    int64_t size, ms, shown_ms;
    double number;

    if (parse_number(text, &number))
        g_assert_true(isfinite(number));
    if (parse_size(text, &size))
        g_assert_cmpint(size, >=, 0);
    if (parse_duration(text, &ms)) {
        g_autofree char *shown = format_duration(ms);

        g_assert_true(parse_duration(shown, &shown_ms));
        g_assert_cmpint(ABS(shown_ms - ms), <=, 500 + ms / 20);
    }
    return 0;
}
