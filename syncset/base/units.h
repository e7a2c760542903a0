/* Numbers, durations and sizes as people write and read them. A parser returns false for text that it cannot read. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* 12, 1_000, 2e-5, .5 */
bool parse_number(const char *text, double *value);
/* Decimal digits alone, up to `most`. */
bool parse_count(const char *text, int64_t most, int64_t *value);
/* 90 (seconds), 500ms, 1.5h, 1h30m, 2 days, 1:30:00, 2-12:00:00 */
bool parse_duration(const char *text, int64_t *ms);
/* 1000000, 512Mi, 4GiB, 4G (powers of 1000) */
bool parse_size(const char *text, int64_t *bytes);

/* Returns text such as "45s", "3m 20s" or "2h 05m", for g_free. */
char *format_duration(int64_t ms);
