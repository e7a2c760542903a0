/* Frames on a wire. */
#include "syncset/base/files.h"
#include "tests/unit/syncset/support/checkpoint_sample.h"
#include "tests/unit/syncset/support/wire_ends.h"
#include "tests/unit/test_folder.h"

#define PING "\0\0\0\x0f\0\0\0\x03{\"type\":\"ping\"}abc"

static void test_partial_frames(void)
{
    g_auto(Fd) peer = open_near();

    for (size_t i = 0; i < sizeof PING - 1; i++) {
        g_assert_cmpstr(near.heard->str, ==, "");
        g_assert_true(write_fully(peer, &PING[i], 1, "the socket", NULL));
        run_until_quiet();
        g_assert_true(wire_take_sign_of_life(near.wire));
    }
    g_assert_false(wire_take_sign_of_life(near.wire));
    g_assert_true(write_fully(peer, PING PING PING, 3 * (sizeof PING - 1) - 1, "the socket", NULL));
    g_assert_true(wire_take_sign_of_life(near.wire));
    fd_close(&peer);
    run_until_quiet();
    g_assert_cmpstr(near.heard->str, ==, "ppp");
    g_assert_cmpint(near.payload_bytes, ==, 9);
    g_assert_true(near.closed);
}

static void test_limits(void)
{
    static const guint32 lengths[][2] = {{WIRE_MAX_MESSAGE_BYTES + 1, 0}, {2, PIECE + 1}, {G_MAXUINT32, G_MAXUINT32}};
    guint32 largest[] = {GUINT32_TO_BE(WIRE_MAX_MESSAGE_BYTES), GUINT32_TO_BE(PIECE)};
    g_autoptr(GError) error = NULL;
    Frame frame;

    g_assert_true(frame_parse(largest, sizeof largest, &frame, NULL));
    g_assert_null(frame.message);
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        guint32 header[] = {GUINT32_TO_BE(lengths[i][0]), GUINT32_TO_BE(lengths[i][1])};

        g_assert_false(frame_parse(header, sizeof header, &frame, &error));
        assert_error_says(error, SPIN_ERROR_DAMAGED, "over the limit");
    }
}

static void test_nonsense_closes(void)
{
    static const char nonsense[] = PING "\0\0\0\x02\0\0\0\0{}" PING;
    g_auto(Fd) peer = open_near();

    g_assert_true(write_fully(peer, nonsense, sizeof nonsense - 1, "the socket", NULL));
    run_until_quiet();
    g_assert_cmpstr(near.heard->str, ==, "p");
    g_assert_true(near.closed);
}

static void test_control_overtakes_bulk(void)
{
    g_autofree char *payload = g_malloc0(PIECE);

    connect_ends();
    for (int i = 0; i < 200; i++)
        wire_send_payload(near.wire, json_pack("{s:s}", "type", "bulk"), payload, PIECE);
    g_assert_false(wire_is_backed_up(near.wire));
    wire_send(near.wire, json_pack("{s:s}", "type", "control"));
    g_assert_true(wire_is_backed_up(near.wire));
    run_until_quiet();
    g_assert_cmpuint(far.heard->len, ==, 201);
    /* It waits only for what the kernel had taken. */
    g_assert_cmpuint(strcspn(far.heard->str, "c"), <, 100);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_wire_test("/wire/partial-frames", test_partial_frames);
    add_wire_test("/wire/limits", test_limits);
    add_wire_test("/wire/nonsense-closes", test_nonsense_closes);
    add_wire_test("/wire/control-overtakes-bulk", test_control_overtakes_bulk);
    return g_test_run();
}
