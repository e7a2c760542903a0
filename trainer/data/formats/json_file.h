/*
 * Cuts a JSON file of any size into its records: the items of a list, of a list under a key, or objects one after
 * another. Only the outline is checked here; whoever parses a record checks its inside.
 *
 * Streaming JSON libraries refuse Python's NaN, and would parse every record on the one thread that reads the file.
 */
#pragma once

#include "trainer/data/formats/reading.h"

bool json_file_read(Reading *reading, GError **error);
