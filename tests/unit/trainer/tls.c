/* Both ends of a connection in one thread, over a pair of sockets. */
#include "trainer/comm/tls.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "syncset/base/files.h"

typedef struct {
    Tls *client, *server;
} Pair;

static void pair_clear(Pair *pair)
{
    g_clear_pointer(&pair->client, tls_free);
    g_clear_pointer(&pair->server, tls_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pair, pair_clear)

static Pair pair_new(const char *client_key, const char *server_key)
{
    int ends[2];

    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    return (Pair){tls_new(ends[0], TLS_CLIENT, client_key, NULL), tls_new(ends[1], TLS_SERVER, server_key, NULL)};
}

#define assert_fails_with(call, code)                             \
    G_STMT_START                                                  \
    {                                                             \
        int found = (call) < 0 ? errno : 0;                       \
        g_assert_cmpstr(g_strerror(found), ==, g_strerror(code)); \
    }                                                             \
    G_STMT_END

static void shake_hands(const Pair *pair)
{
    char byte;

    assert_fails_with(tls_write(pair->client, "x", 1), EAGAIN);
    assert_fails_with(tls_read(pair->server, &byte, 1), EAGAIN);
    g_assert_cmpint(tls_write(pair->client, "x", 1), ==, 1);
    g_assert_cmpint(tls_read(pair->server, &byte, 1), ==, 1);
}

static void test_another_key_is_refused(void)
{
    g_auto(Pair) pair = pair_new("ours", "theirs");
    char byte;

    assert_fails_with(tls_write(pair.client, "x", 1), EAGAIN);
    assert_fails_with(tls_read(pair.server, &byte, 1), ECONNRESET);
    assert_fails_with(tls_write(pair.client, "x", 1), EACCES);
}

static void test_no_key_is_no_connection(void)
{
    g_auto(Pair) pair = pair_new(NULL, "");

    g_assert_true(!pair.client && !pair.server);
}

/* An ordinary TLS server passes over the key that it is offered. */
static void test_a_certificate_is_no_key(void)
{
    g_auto(Pair) pair = pair_new("ours", "ours");
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    X509_gmtime_adj(X509_getm_notBefore(certificate), -60);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    g_assert_true(X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL) &&
                  SSL_CTX_use_cert_and_key(context, certificate, key, NULL, true) &&
                  BIO_socket_nbio(tls_socket(pair.server), true));

    SSL *server = SSL_new(context);
    SSL_set_fd(server, tls_socket(pair.server));
    assert_fails_with(tls_write(pair.client, "x", 1), EAGAIN);
    g_assert_cmpint(SSL_get_error(server, SSL_accept(server)), ==, SSL_ERROR_WANT_READ);
    assert_fails_with(tls_write(pair.client, "x", 1), ECONNRESET);
    SSL_free(server);
    SSL_CTX_free(context);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static void test_a_changed_record_is_an_error(void)
{
    g_auto(Pair) pair = pair_new("ours", "ours");
    char record[100];

    shake_hands(&pair);
    g_assert_cmpint(tls_write(pair.client, "gradient", 8), ==, 8);

    ssize_t bytes = recv(tls_socket(pair.server), record, sizeof record, 0);
    g_assert_null(memmem(record, bytes, "gradient", 8));
    record[8] ^= 1;
    g_assert_cmpint(send(tls_socket(pair.client), record, bytes, 0), ==, bytes);
    assert_fails_with(tls_read(pair.server, record, sizeof record), ECONNRESET);
}

static void test_a_lost_peer_raises_no_signal(void)
{
    g_auto(Pair) pair = pair_new("ours", "ours");

    shake_hands(&pair);
    g_clear_pointer(&pair.server, tls_free);
    assert_fails_with(tls_write(pair.client, "x", 1), ECONNRESET);
}

/* Both ends write until their sockets are full before either reads, as on a slow link. */
static void test_traffic_keys_change_under_load(void)
{
    static guint32 sent[1 << 20], received[2][G_N_ELEMENTS(sent)];
    g_auto(Pair) pair = pair_new("ours", "ours");
    Tls *ends[] = {pair.client, pair.server};
    size_t written[2] = {0}, read[2] = {0};
    int64_t usual = tls_records_per_key;
    ssize_t moved;

    for (size_t i = 0; i < G_N_ELEMENTS(sent); i++)
        sent[i] = i;
    shake_hands(&pair);
    tls_records_per_key = 1;

    /* A record adds 22 bytes to what it holds, and an update holds 5. */
    char peeked[100];
    g_assert_cmpint(tls_write(pair.client, "x", 1), ==, 1);
    g_assert_cmpint(recv(tls_socket(pair.server), peeked, sizeof peeked, MSG_PEEK), ==, 22 + 5 + 22 + 1);
    g_assert_true(tls_read_all(pair.server, peeked, 1, UNSET));

    for (size_t before = 0; before < 2 * sizeof sent; before = read[0] + read[1]) {
        for (int i = 0; i < 2; i++)
            while (written[i] < sizeof sent &&
                   (moved = tls_write(ends[i], (char *)sent + written[i], sizeof sent - written[i])) > 0)
                written[i] += moved;
        for (int i = 0; i < 2; i++)
            while (read[i] < sizeof sent &&
                   (moved = tls_read(ends[i], (char *)received[i] + read[i], sizeof sent - read[i])) > 0)
                read[i] += moved;
        g_assert_cmpuint(read[0] + read[1], >, before);
    }
    tls_records_per_key = usual;
    for (int i = 0; i < 2; i++)
        g_assert_cmpmem(received[i], sizeof sent, sent, sizeof sent);
}

/* `spin-agent train` downloads from the Hub after it has met the other ranks. */
static void test_settings_are_for_other_connections(void)
{
    if (!g_test_subprocess()) {
        g_autofree char *path = NULL;
        g_auto(Fd) fd = g_file_open_tmp(NULL, &path, NULL);

        dprintf(fd, "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nMaxProtocol = TLSv1.2\n");
        g_setenv("OPENSSL_CONF", path, true);
        g_test_trap_subprocess(NULL, 0, 0);
        g_unsetenv("OPENSSL_CONF");
        remove(path);
        g_test_trap_assert_passed();
        return;
    }

    g_auto(Pair) pair = pair_new("ours", "ours");
    SSL_CTX *other = SSL_CTX_new(TLS_client_method());

    shake_hands(&pair);
    g_assert_cmpint(SSL_CTX_get_max_proto_version(other), ==, TLS1_2_VERSION);
    SSL_CTX_free(other);
}

/* An ordinary TLS client offers no key at all. */
static void test_a_caller_without_a_key_is_refused(void)
{
    g_auto(Pair) pair = pair_new("ours", "ours");
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *client = SSL_new(context);
    char byte;

    g_assert_true(BIO_socket_nbio(tls_socket(pair.client), true) && SSL_set_fd(client, tls_socket(pair.client)));
    g_assert_cmpint(SSL_get_error(client, SSL_connect(client)), ==, SSL_ERROR_WANT_READ);
    assert_fails_with(tls_read(pair.server, &byte, 1), ECONNRESET);
    SSL_free(client);
    SSL_CTX_free(context);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tls/another-key-is-refused", test_another_key_is_refused);
    g_test_add_func("/tls/no-key-is-no-connection", test_no_key_is_no_connection);
    g_test_add_func("/tls/a-certificate-is-no-key", test_a_certificate_is_no_key);
    g_test_add_func("/tls/a-caller-without-a-key-is-refused", test_a_caller_without_a_key_is_refused);
    g_test_add_func("/tls/settings-are-for-other-connections", test_settings_are_for_other_connections);
    g_test_add_func("/tls/a-changed-record-is-an-error", test_a_changed_record_is_an_error);
    g_test_add_func("/tls/a-lost-peer-raises-no-signal", test_a_lost_peer_raises_no_signal);
    g_test_add_func("/tls/traffic-keys-change-under-load", test_traffic_keys_change_under_load);
    return g_test_run();
}
