/* One process of `node check`. It loads what a rank would, and goes on after a failure to find all that is missing. */
#pragma once

#define PROBE_SECONDS 180

/* Prints a CheckResult as its last line. It tests the visible GPU, if there is one, and files the verdict. */
void gpu_probe_run(const char *verdicts);
