#include "trainer/device/module_file.h"

#include <errno.h>

#include "syncset/base/files.h"
#include "syncset/protocol/gpu_names.h"

/* Where a loader is run by name, as on a node, /proc/self/exe is that loader, and the program's own name is whole. */
char *cuda_module_path(void)
{
    g_autofree char *beside = sibling_program(CUDA_MODULE_FILE);
    g_autofree char *agent = g_path_get_dirname(program_invocation_name);
    g_autofree char *bundled = g_strconcat(agent, CUDA_BUNDLE_SUFFIX "/" CUDA_MODULE_FILE, NULL);

    return g_strdup(g_getenv(MODULE_VARIABLE)
                        ?: g_path_is_absolute(bundled) && file_size(bundled) >= 0 ? bundled
                                                                                  : beside);
}

bool cuda_can_be_default(GPtrArray *notes)
{
    static const char note[] = "there are GPUs, but this build of Spin has no CUDA module, so new jobs train on CPUs";
    g_autofree char *path = cuda_module_path();

    if (file_size(path) >= 0)
        return true;
    if (*path && !g_ptr_array_find_with_equal_func(notes, note, g_str_equal, NULL))
        g_ptr_array_add(notes, g_strdup(note));
    return false;
}
