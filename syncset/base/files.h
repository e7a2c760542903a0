/* The operations on files and paths that GLib lacks. */
#pragma once

#include <stdint.h>

#include "syncset/base/error.h"

/* A descriptor closed by scope: `g_auto(Fd) fd = open(...)`. */
typedef int Fd;
void fd_close(Fd *fd);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fd, fd_close)

/* `path` names the file in the error. */
bool write_fully(int fd, const void *data, size_t bytes, const char *path, GError **error);
/* Flushes a file, or a folder's entries, to the disk. */
bool sync_path(const char *path, GError **error);
/* With its parents; not an error if it exists. */
bool make_folder(const char *path, GError **error);
/* Follows no link; not an error if the path is missing. */
bool remove_tree(const char *path, GError **error);
/* -1 if the file is missing. */
int64_t file_size(const char *path);
/* True for a relative path that cannot leave the folder that it is joined to. */
bool path_stays_inside(const char *path);
/* For absolute, canonical paths: whether `path` is `folder` or under it. */
bool path_is_within(const char *path, const char *folder);
/* By their bytes, whatever the locale. */
void sort_paths(GPtrArray *paths);
/* The path of another of Spin's programs, which are installed side by side; for g_free. */
char *sibling_program(const char *name);
