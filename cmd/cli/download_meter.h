/* One line on standard error that shows how a download from the Hub stands. */
#pragma once

/* Does nothing unless that is a terminal. */
void show_downloads(void);
