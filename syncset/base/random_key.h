/* Keys that cannot be guessed. GLib's random numbers and UUIDs can be. */
#pragma once

/* Returns 256 bits from the kernel as 64 hexadecimal digits, for g_free. */
char *random_key(void);
