/* A client's request. One that is accepted must come through being sent again unchanged. */
#include "syncset/api/requests.h"

#include "tests/fuzz/support/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(json_t) json = json_loadb((const char *)data, bytes, 0, NULL);
    g_autoptr(json_t) release = json_pack("{s:i, s:s}", "protocol", PROTOCOL_VERSION, "release", SPIN_VERSION);
    g_autoptr(GError) error = NULL;

    /* The seeds name no release, so that they last. */
    json_object_update_missing(json, release);

    g_autoptr(Request) request = request_decode(json, &error);
    if (!accepted(request, error))
        return 0;

    g_autoptr(json_t) sent = request_encode(request);
    g_autoptr(Request) received = request_decode(sent, &error);
    g_assert_no_error(error);

    g_autoptr(json_t) again = request_encode(received);
    g_assert_true(json_equal(sent, again));
    return 0;
}
