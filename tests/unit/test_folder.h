/* An empty folder for the running test, removed when it ends. GLib's own, from ISOLATE_DIRS, leaks. */
#pragma once

const char *test_folder(void);
