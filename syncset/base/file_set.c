#include "syncset/base/file_set.h"

#include "syncset/base/files.h"

static int64_t integer_or_unset(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : UNSET;
}

FileEntry file_entry(const json_t *entry)
{
    return (FileEntry){.checksum = json_get_string(entry, "checksum"),
                       .bytes = integer_or_unset(json_object_get(entry, "bytes")),
                       .modified_us = integer_or_unset(json_object_get(entry, "modified_us")),
                       .executable = json_get_bool(entry, "executable"),
                       .link = json_get_string(entry, "link"),
                       .deleted = json_get_bool(entry, "deleted"),
                       .json = (json_t *)entry};
}

FileEntry file_set_get(const json_t *set, const char *name)
{
    FileEntry file = file_entry(json_object_get(set, name));

    file.name = name;
    return file;
}

FileEntry file_set_next(const json_t *set, const char *name)
{
    void *at =
        name ? json_object_iter_next((json_t *)set, json_object_key_to_iter(name)) : json_object_iter((json_t *)set);
    FileEntry file = file_entry(json_object_iter_value(at));

    file.name = json_object_iter_key(at);
    return file;
}

bool file_set_check(const json_t *set, GError **error)
{
    if (!json_is_object(set))
        return fail(error, SPIN_ERROR_INPUT, "the list of files is not an object");
    FOR_FILES (file, set) {
        if (!path_stays_inside(file.name))
            return fail(error, SPIN_ERROR_INPUT, "the file \"%s\" is outside its folder", file.name);
        if (!checksum_is_well_formed(file.checksum) || file.bytes < 0)
            return fail(error, SPIN_ERROR_INPUT, "the file \"%s\" lacks its checksum or its size", file.name);
    }
    return true;
}
