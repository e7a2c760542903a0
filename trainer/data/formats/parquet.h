/*
 * Parquet files, through DuckDB's `duckdb` program, which turns one into JSONL as it is read. No part of Spin is linked
 * with DuckDB, and a file that crashes it gives a message.
 */
#pragma once

#include "trainer/data/formats/reading.h"

bool parquet_read(Reading *reading, GError **error);
