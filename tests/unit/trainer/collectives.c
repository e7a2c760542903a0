/* A gang of three in one process, over loopback. */
#include "trainer/comm/collectives.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include "syncset/base/files.h"
#include "tests/unit/trainer/support/trial.h"
#include "trainer/comm/rendezvous.h"
#include "trainer/comm/sockets.h"
#include "trainer/device/random.h"

#define RANKS 3

/* Calls to any address of loopback come from 127.0.0.1, so at another one rank 0 has no local peer. */
typedef struct {
    const char *master_address;
    int outboxes; /* A rank with local peers maps its own and theirs. */
} Placement;

static const Placement together = {"127.0.0.1", RANKS *RANKS}, apart = {"127.0.0.2", 2 * 2};

static Collectives *join_at(const Placement *placement, int rank, int port, const char *key)
{
    return collectives_host(&(ProcessGroup){rank, RANKS, placement->master_address, port, key}, 8);
}

static Collectives *join(int rank, int port, const char *key)
{
    return join_at(&together, rank, port, key);
}

static int count_outboxes(void)
{
    g_autofree char *maps = NULL;
    int count = 0;

    g_assert_true(g_file_get_contents("/proc/self/maps", &maps, NULL, NULL));
    for (const char *at = maps; (at = strstr(at, "/memfd:spin-outbox-")); at++)
        count++;
    return count;
}

/* Collectives that have failed cannot be closed, so they are kept where the leak checker sees them. */
static GError *outcome_of(Collectives *c)
{
    static GSList *failed;
    GError *error = NULL;

    while (c->wait(c, 1000, &error) == COLLECTIVES_BUSY)
        continue;
    if (error)
        failed = g_slist_prepend(failed, c);
    return error;
}

static void wait_for_all(Collectives **gang)
{
    for (int rank = 0; rank < RANKS; rank++) {
        g_autoptr(GError) error = outcome_of(gang[rank]);

        g_assert_no_error(error);
    }
}

static void disband(Collectives **gang)
{
    for (int rank = 0; rank < RANKS; rank++)
        gang[rank]->leave(gang[rank]);
    wait_for_all(gang);
    for (int rank = 0; rank < RANKS; rank++)
        gang[rank]->close(gang[rank]);
}

static void check_sum(Collectives **gang, int64_t count)
{
    g_autofree float *values = g_new(float, RANKS *count);
    g_autofree float *expected = g_new0(float, count);

    for (int rank = 0; rank < RANKS; rank++) {
        for (int64_t i = 0; i < count; i++) {
            values[rank * count + i] = (float)(random_bits(rank, i) >> 8) / 7;
            expected[i] += values[rank * count + i];
        }
        gang[rank]->all_reduce(gang[rank], values + rank * count, count);
    }
    wait_for_all(gang);
    for (int rank = 0; rank < RANKS; rank++)
        g_assert_cmpmem(values + rank * count, count * sizeof(float), expected, count * sizeof(float));
}

static void test_sums_are_in_rank_order(const void *data)
{
    const Placement *placement = data;
    int port, outboxes = count_outboxes();
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    Collectives *gang[RANKS];
    double on_host[RANKS][2] = {{1, 1}, {1e16, 2}, {-1e16, 4}};

    /* The peers come first, and keep calling. */
    for (int rank = RANKS - 1; rank >= 0; rank--)
        gang[rank] = join_at(placement, rank, port, "ours");
    check_sum(gang, 1);
    g_assert_cmpint(count_outboxes(), ==, outboxes + placement->outboxes);
    check_sum(gang, 1000);
    check_sum(gang, 2200001);

    for (int rank = 0; rank < RANKS; rank++)
        gang[rank]->all_reduce_on_host(gang[rank], on_host[rank], 2);
    wait_for_all(gang);
    for (int rank = 0; rank < RANKS; rank++) {
        g_assert_cmpfloat(on_host[rank][0], ==, 0);
        g_assert_cmpfloat(on_host[rank][1], ==, 7);
    }
    disband(gang);
    g_assert_cmpint(count_outboxes(), ==, outboxes);
}

/* One array leaves a rank's shard empty, and one takes several pieces. They lie end to end in each rank's memory. */
static void test_shards(const void *placement)
{
    enum {
        ARRAYS = 3,
        ELEMENTS = 2 + 2200001 + 1000
    };
    static const int64_t lengths[ARRAYS] = {2, 2200001, 1000};
    static float values[RANKS][ELEMENTS], expected[ELEMENTS];
    int port;
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    Collectives *gang[RANKS];
    ShardedArray arrays[RANKS][ARRAYS];

    for (int rank = 0; rank < RANKS; rank++) {
        for (int64_t i = 0; i < ELEMENTS; i++) {
            values[rank][i] = (float)(random_bits(rank, i) >> 8) / 7;
            expected[i] = (rank > 0 ? expected[i] : 0) + values[rank][i];
        }
        for (int64_t i = 0, at = 0; i < ARRAYS; at += lengths[i++])
            arrays[rank][i] = (ShardedArray){values[rank] + at, lengths[i], sizeof(float)};
        gang[rank] = join_at(placement, rank, port, "ours");
        gang[rank]->reduce_scatter(gang[rank], arrays[rank], ARRAYS);
        gang[rank]->all_gather(gang[rank], arrays[rank], ARRAYS);
    }
    wait_for_all(gang);
    for (int rank = 0; rank < RANKS; rank++)
        g_assert_cmpmem(values[rank], sizeof expected, expected, sizeof expected);
    disband(gang);
}

static void test_limit_on_files(void)
{
    int port, outboxes = count_outboxes();
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    struct rlimit usual;

    g_assert_no_errno(getrlimit(RLIMIT_FSIZE, &usual));
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, usual.rlim_max}));

    Collectives *gang[RANKS] = {join(0, port, "ours"), join(1, port, "ours"), join(2, port, "ours")};
    check_sum(gang, 2200001);
    g_assert_no_errno(setrlimit(RLIMIT_FSIZE, &usual));
    g_assert_cmpint(count_outboxes(), ==, outboxes);
    disband(gang);
}

static void test_another_gang_is_turned_away(void)
{
    int port;
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    Collectives *gang[RANKS] = {join(0, port, "ours")};
    g_autoptr(GError) refusal = outcome_of(join(1, port, "theirs"));

    g_assert_error(refusal, SPIN_ERROR, SPIN_ERROR_SYSTEM);
    g_assert_nonnull(strstr(refusal->message, "turned this rank away"));
    gang[1] = join(1, port, "ours");
    gang[2] = join(2, port, "ours");
    check_sum(gang, 5);
    disband(gang);
}

/* There are more silent ones than a listener keeps. None of them ever hangs up, and the gang does not wait for that. */
static void test_strangers_hold_nobody_up(void)
{
    static const char *const words[] = {"GET / HTTP/1.0\r\n\r\n", "\x16\x03\x01\x3f\xff half a TLS record", "", "", ""};
    int port, strangers[300];
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    Collectives *gang[RANKS] = {join(0, port, "ours")};

    for (size_t i = 0; i < G_N_ELEMENTS(strangers); i++) {
        const char *word = words[i % G_N_ELEMENTS(words)];

        while ((strangers[i] = tcp_connect(LOOPBACK, port, 0, NULL)) < 0)
            g_usleep(1000);
        send(strangers[i], word, strlen(word), MSG_NOSIGNAL);
        if (i == G_N_ELEMENTS(strangers) / 2)
            gang[1] = join(1, port, "ours");
    }
    gang[2] = join(2, port, "ours");
    check_sum(gang, 5);
    disband(gang);
    for (size_t i = 0; i < G_N_ELEMENTS(strangers); i++)
        fd_close(&strangers[i]);
}

static void test_encryption_can_be_turned_off(void)
{
    g_setenv("SPIN_COMM_ENCRYPTION", "off", true);
    test_shards(&apart);
    g_unsetenv("SPIN_COMM_ENCRYPTION");
}

/* Rank 2 is alive as far as the transport can tell, but will never come. */
static void test_abandoning_releases_the_peers(void)
{
    static float values[2][9];
    int port;
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    Collectives *gang[RANKS] = {join(0, port, "ours"), join(1, port, "ours"), join(2, port, "ours")};

    wait_for_all(gang);
    for (int rank = 0; rank < 2; rank++)
        gang[rank]->all_reduce(gang[rank], values[rank], 9);
    gang[2]->abandon(gang[2]);
    for (int rank = 0; rank < 2; rank++) {
        g_autoptr(GError) error = outcome_of(gang[rank]);

        g_assert_error(error, SPIN_ERROR, SPIN_ERROR_UNREACHABLE);
        gang[rank]->abandon(gang[rank]);
    }
}

static void test_taken_port(void)
{
    int port;
    g_auto(Fd) squatter = reserve_port(&port);

    g_assert_no_errno(listen(squatter, 1));
    g_autoptr(GError) error = outcome_of(join(0, port, "ours"));
    g_assert_error(error, SPIN_ERROR, SPIN_ERROR_SYSTEM);
    g_assert_nonnull(strstr(error->message, "127.0.0.1 port"));
}

typedef struct {
    int rank, port;
    const char *note;
    Rendezvous *rendezvous;
} Caller;

static void *call_rank_0(void *data)
{
    Caller *caller = data;

    caller->rendezvous = rendezvous_new(caller->rank, RANKS, "ours");
    rendezvous_call(caller->rendezvous, "127.0.0.2", caller->port, caller->note, 0, NULL);
    return NULL;
}

/* Rank 0 accepts until the caller has its answer, and returns the error of its last wait. */
static GError *receive_call(Rendezvous *host, Caller *caller)
{
    GThread *thread = g_thread_new("caller", call_rank_0, caller);
    GError *error = NULL;

    do {
        g_clear_error(&error);
        rendezvous_accept(host, 100, &error);
    } while (g_error_matches(error, SPIN_ERROR, SPIN_ERROR_UNREACHABLE) &&
             g_strcmp0(rendezvous_note(host, caller->rank), caller->note) != 0);
    g_thread_join(thread);
    return error;
}

static void test_rendezvous_on_several_addresses(void)
{
    g_autoptr(Rendezvous) host = rendezvous_new(0, RANKS, "ours");
    int unused = 0, port = 0;

    g_assert_true(rendezvous_listen(host, LOOPBACK, &unused, NULL) &&
                  rendezvous_listen(host, "127.0.0.2", &port, NULL));

    Caller first = {1, port, "first"}, again = {1, port, "again"}, twin = {1, port, "twin"}, last = {2, port, "last"};
    g_autoptr(GError) absence = receive_call(host, &first);
    g_assert_cmpstr(absence->message, ==, "only 2 of 3 ranks came within 0.1s, and rank 2 did not");
    rendezvous_free(first.rendezvous);
    g_error_free(receive_call(host, &again));

    g_autoptr(GError) clash = receive_call(host, &twin);
    g_assert_cmpstr(clash->message, ==, "two processes say that they are rank 1");
    g_assert_null(receive_call(host, &last));
    g_assert_cmpstr(rendezvous_note(host, 1), ==, "again");
    g_assert_cmpstr(rendezvous_own_address(host), ==, "127.0.0.2");
    rendezvous_free(again.rendezvous);
    rendezvous_free(twin.rendezvous);
    rendezvous_free(last.rendezvous);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/collectives/sums-are-in-rank-order/together", &together, test_sums_are_in_rank_order);
    g_test_add_data_func("/collectives/sums-are-in-rank-order/apart", &apart, test_sums_are_in_rank_order);
    g_test_add_data_func("/collectives/shards/together", &together, test_shards);
    g_test_add_data_func("/collectives/shards/apart", &apart, test_shards);
    g_test_add_func("/collectives/limit-on-files", test_limit_on_files);
    g_test_add_func("/collectives/another-gang-is-turned-away", test_another_gang_is_turned_away);
    g_test_add_func("/collectives/rendezvous-on-several-addresses", test_rendezvous_on_several_addresses);
    g_test_add_func("/collectives/strangers-hold-nobody-up", test_strangers_hold_nobody_up);
    g_test_add_func("/collectives/encryption-can-be-turned-off", test_encryption_can_be_turned_off);
    g_test_add_func("/collectives/taken-port", test_taken_port);
    g_test_add_func("/collectives/abandoning-releases-the-peers", test_abandoning_releases_the_peers);
    return g_test_run();
}
