/* The input is a listing. No name that it gives may leave its folder, and what is written of it must read the same. */
#include "syncset/base/listing.h"

#include "syncset/base/files.h"
#include "tests/fuzz/support/input.h"

static bool compare(const ListingEntry *read, const ListingEntry *copied, void *data, GError **error)
{
    g_assert_true(listing_same_content(read, copied));
    g_assert_true(path_stays_inside(read->name));
    g_assert_true(read->mode == copied->mode && read->bytes == copied->bytes &&
                  read->modified_ns == copied->modified_ns);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autofree char *copy = g_strdup(input_file("copy", "", 0));
    const char *path = input_file("listing", data, bytes);
    g_autoptr(GError) error = NULL;
    bool is_copied = listing_update(copy, path, true, &error);

    if (accepted(is_copied, error)) {
        g_autoptr(Listing) original = listing_open(path), copied = listing_open(copy);

        g_assert_true(listing_join(original, copied, compare, NULL, NULL));
    }
    return 0;
}
