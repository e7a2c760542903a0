/* What `delete` shares with `gc`. */
#pragma once

/* Waits until the files that only deleted jobs used are gone, here and on the nodes that answer. */
void await_tidying(void);
