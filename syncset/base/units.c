#include "syncset/base/units.h"

#include <glib.h>
#include <math.h>
#include <string.h>

/* Keeps every quantity, and sums of many, inside int64_t. */
#define LARGEST 1e15

bool parse_number(const char *text, double *value)
{
    g_autoptr(GString) digits = g_string_new(text);
    char *end;

    g_string_replace(digits, "_", "", 0);
    *value = g_ascii_strtod(digits->str, &end);
    return end != digits->str && !*end && isfinite(*value) && !strpbrk(text, "xX");
}

/* Not g_ascii_string_to_signed: it goes by errno, which its own first call can set while other threads run. */
bool parse_count(const char *text, int64_t most, int64_t *value)
{
    *value = 0;
    do {
        if (!g_ascii_isdigit(*text) || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, *text - '0', value))
            return false;
    } while (*++text);
    return *value <= most;
}

/* Takes a number and the unit that follows it off the front of `*text`. */
static bool take_quantity(const char **text, double *value, char unit[static 8])
{
    char *end;

    if (!g_ascii_isdigit(**text) && **text != '.')
        return false;
    *value = g_ascii_strtod(*text, &end);
    if (end == *text || g_ascii_tolower((*text)[1]) == 'x')
        return false;
    end += strspn(end, " ");

    size_t letters = 0;
    while (g_ascii_isalpha(*end) && letters < 7)
        unit[letters++] = g_ascii_tolower(*end++);
    unit[letters] = '\0';
    *text = end + strspn(end, " ");
    return true;
}

/* A clock's H:MM:SS, and Slurm's D-H, D-H:MM and D-H:MM:SS. Not 1:30, which Slurm reads as 90 s and others as 90 m. */
static bool read_clock(const char *text, double *ms)
{
    static const double part_ms[] = {864e5, 36e5, 6e4, 1e3};
    g_auto(GStrv) parts = g_strsplit_set(text, "-:", -1);
    size_t unit = strchr(text, '-') ? 0 : 1;

    if (!g_regex_match_simple("\\A([0-9]+-[0-9]+(:[0-5][0-9]){0,2}|[0-9]+(:[0-5][0-9]){2})\\z", text, G_REGEX_RAW, 0))
        return false;
    *ms = 0;
    for (char **part = parts; *part && unit < G_N_ELEMENTS(part_ms); part++)
        *ms += g_ascii_strtod(*part, NULL) * part_ms[unit++];
    return true;
}

static bool read_quantities(const char *text, double *ms)
{
    static const struct {
        const char *names[6];
        double ms;
    } units[] = {{{"ms"}, 1},
                 {{"s", "sec", "secs", "second", "seconds"}, 1e3},
                 {{"m", "min", "mins", "minute", "minutes"}, 6e4},
                 {{"h", "hr", "hrs", "hour", "hours"}, 36e5},
                 {{"d", "day", "days"}, 864e5}};
    double value;
    char unit[8];

    *ms = 0;
    do {
        size_t i = 0;

        if (!take_quantity(&text, &value, unit))
            return false;
        while (i < G_N_ELEMENTS(units) && !g_strv_contains(units[i].names, unit))
            i++;
        if (i == G_N_ELEMENTS(units))
            return false;
        *ms += value * units[i].ms;
    } while (*text);
    return true;
}

bool parse_duration(const char *text, int64_t *ms)
{
    double total;

    if (parse_number(text, &total))
        total *= 1e3;
    else if (!read_quantities(text, &total) && !read_clock(text, &total))
        return false;
    if (!(total >= 0 && total <= LARGEST))
        return false;
    *ms = llround(total);
    return true;
}

bool parse_size(const char *text, int64_t *bytes)
{
    static const char prefixes[] = "kmgt";
    double value;
    char unit[8];

    if (!take_quantity(&text, &value, unit) || *text)
        return false;

    const char *prefix = *unit ? strchr(prefixes, *unit) : NULL;
    bool binary = prefix && unit[1] == 'i';
    const char *rest = unit + (prefix != NULL) + binary;

    if (prefix)
        value *= pow(binary ? 1024 : 1000, prefix - prefixes + 1);
    if ((*rest && !g_str_equal(rest, "b")) || !(value <= LARGEST))
        return false;
    *bytes = llround(value);
    return true;
}

char *format_duration(int64_t ms)
{
    long long seconds = (ms + 500) / 1000;

    if (ms < 10000 && ms % 1000)
        return g_strdup_printf("%.1fs", ms / 1e3);
    if (seconds < 60)
        return g_strdup_printf("%llds", seconds);
    if (seconds < 3600)
        return g_strdup_printf("%lldm %02llds", seconds / 60, seconds % 60);
    if (seconds < 86400)
        return g_strdup_printf("%lldh %02lldm", seconds / 3600, seconds / 60 % 60);
    return g_strdup_printf("%lldd %02lldh", seconds / 86400, seconds / 3600 % 24);
}
