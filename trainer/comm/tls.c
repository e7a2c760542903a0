#include "trainer/comm/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "syncset/base/files.h"

#define KEY_IDENTITY "spin"
#define READ_AHEAD_BYTES (128 << 10)

/* One AES-GCM key is good for 2^24.5 records (RFC 8446, 5.5), which a run passes. OpenSSL does not count them. */
int64_t tls_records_per_key = 1 << 23;

struct Tls {
    Fd socket;
    SSL *ssl;         /* It is NULL once the connection goes in clear. */
    SSL_SESSION *psk; /* OpenSSL takes an external key in the form of a session. */
    int64_t records;  /* This many have been sent under the present traffic key. */
    bool is_mid_record, has_more_records;
    short awaited;
};

static SSL_CTX *context;
static BIO_METHOD *socket_method;

static ssize_t socket_read(Tls *tls, void *data, size_t bytes)
{
    tls->awaited = POLLIN;
    return recv(tls->socket, data, bytes, MSG_DONTWAIT);
}

/* OpenSSL's own BIO would raise SIGPIPE, and would push each record of a long message out as packets of its own. */
static ssize_t socket_write(Tls *tls, const void *data, size_t bytes)
{
    tls->awaited = POLLOUT;
    return send(tls->socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL | (tls->has_more_records ? MSG_MORE : 0));
}

static int bio_outcome(BIO *bio, ssize_t result, int direction)
{
    BIO_clear_retry_flags(bio);
    if (result < 0 && errno == EAGAIN)
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return (int)result;
}

static int bio_read(BIO *bio, char *data, int bytes)
{
    return bio_outcome(bio, socket_read(BIO_get_data(bio), data, bytes), BIO_FLAGS_READ);
}

static int bio_write(BIO *bio, const char *data, int bytes)
{
    return bio_outcome(bio, socket_write(BIO_get_data(bio), data, bytes), BIO_FLAGS_WRITE);
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static int find_psk(SSL *ssl, const unsigned char *identity, size_t identity_bytes, SSL_SESSION **psk)
{
    *psk = SSL_SESSION_dup(((Tls *)SSL_get_app_data(ssl))->psk);
    return *psk != NULL;
}

static int offer_psk(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *bytes, SSL_SESSION **psk)
{
    *identity = (const unsigned char *)KEY_IDENTITY;
    *bytes = strlen(KEY_IDENTITY);
    return find_psk(ssl, *identity, *bytes, psk);
}

/* A server may pass over the key and show a certificate instead. Ours has none, so it cannot pass over it. */
static int refuse_certificate(X509_STORE_CTX *chain, void *unused)
{
    return false;
}

void tls_ignore_configuration(void)
{
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
}

static void *set_up_openssl(void *unused)
{
    /* A rank may exit while a thread is in OpenSSL. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    context = SSL_CTX_new(TLS_method());
    socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "socket");
    if (!context || !socket_method || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, TLS1_3_RFC_AES_128_GCM_SHA256))
        return NULL;
    SSL_CTX_set_psk_use_session_callback(context, offer_psk);
    SSL_CTX_set_psk_find_session_callback(context, find_psk);
    SSL_CTX_set_cert_verify_callback(context, refuse_certificate, NULL);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    BIO_meth_set_read(socket_method, bio_read);
    BIO_meth_set_write(socket_method, bio_write);
    BIO_meth_set_ctrl(socket_method, bio_control);
    return context;
}

static bool set_up(Tls *tls, TlsRole role, const char *key)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    static GOnce once = G_ONCE_INIT;
    BIO *bio;

    if (!g_once(&once, set_up_openssl, NULL) || !(tls->ssl = SSL_new(context)) || !(tls->psk = SSL_SESSION_new()) ||
        !(bio = BIO_new(socket_method)))
        return false;
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->ssl, bio, bio);
    if (role == TLS_SERVER) {
        SSL_set_accept_state(tls->ssl);
    } else {
        SSL_set_connect_state(tls->ssl);
        SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
    }

    /* A session's key has room for one digest, so the text is hashed to that size. */
    unsigned char digest[SHA256_DIGEST_LENGTH];
    return SSL_set_app_data(tls->ssl, tls) && SHA256((const unsigned char *)key, strlen(key), digest) &&
           SSL_SESSION_set1_master_key(tls->psk, digest, sizeof digest) &&
           SSL_SESSION_set_cipher(tls->psk, SSL_CIPHER_find(tls->ssl, aes_128_gcm_sha256)) &&
           SSL_SESSION_set_protocol_version(tls->psk, TLS1_3_VERSION);
}

Tls *tls_new(int socket, TlsRole role, const char *key, GError **error)
{
    g_autoptr(Tls) tls = NEW(Tls, socket, .awaited = POLLIN);

    if (!key || !*key)
        fail(error, SPIN_ERROR_SYSTEM, "this rank was not given its gang's key");
    else if (!set_up(tls, role, key))
        fail(error, SPIN_ERROR_SYSTEM, "cannot set up TLS: %s",
             ERR_reason_error_string(ERR_get_error()) ?: "no reason");
    else
        return g_steal_pointer(&tls);
    return NULL;
}

void tls_free(Tls *tls)
{
    SSL_free(tls->ssl);
    SSL_SESSION_free(tls->psk);
    fd_close(&tls->socket);
    g_free(tls);
}

int tls_socket(const Tls *tls)
{
    return tls->socket;
}

static ssize_t plain_outcome(ssize_t result)
{
    if (result == 0 || (result < 0 && errno != EAGAIN))
        errno = ECONNRESET;
    return result ?: -1;
}

/* No end sends close_notify, so a shutdown that has been received is an alert. */
static ssize_t outcome(const Tls *tls, int result)
{
    int cause = SSL_get_error(tls->ssl, result);

    if (result > 0)
        return result;
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        errno = EAGAIN;
    else
        errno = SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN ? EACCES : ECONNRESET;
    return -1;
}

ssize_t tls_read(Tls *tls, void *data, size_t bytes)
{
    if (!tls->ssl)
        return plain_outcome(socket_read(tls, data, bytes));
    ERR_clear_error();
    return outcome(tls, SSL_read(tls->ssl, data, (int)MIN(bytes, G_MAXINT)));
}

/* OpenSSL reads nothing while a key update waits to be sent, so two ends with full sockets would block each other. */
static void update_key_if_due(Tls *tls)
{
    if (tls->records >= tls_records_per_key && !tls->is_mid_record &&
        poll(&(struct pollfd){tls->socket, POLLOUT}, 1, 0) > 0 &&
        SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
        tls->records = 0;
}

ssize_t tls_write(Tls *tls, const void *data, size_t bytes)
{
    if (!tls->ssl)
        return plain_outcome(socket_write(tls, data, bytes));
    ERR_clear_error();
    tls->has_more_records = bytes > SSL3_RT_MAX_PLAIN_LENGTH && SSL_is_init_finished(tls->ssl);
    update_key_if_due(tls);

    int written = SSL_write(tls->ssl, data, (int)MIN(bytes, SSL3_RT_MAX_PLAIN_LENGTH));
    tls->has_more_records = false;
    tls->is_mid_record = written <= 0;
    tls->records += written > 0;
    return outcome(tls, written);
}

struct pollfd tls_awaited(const Tls *tls)
{
    return (struct pollfd){tls->socket, tls->awaited};
}

static bool move_all(Tls *tls, bool is_reading, char *data, size_t bytes, int timeout_ms)
{
    while (bytes > 0) {
        ssize_t moved = is_reading ? tls_read(tls, data, bytes) : tls_write(tls, data, bytes);
        struct pollfd awaited = tls_awaited(tls);

        if (moved < 0 && (errno != EAGAIN || poll(&awaited, 1, timeout_ms) == 0))
            return false;
        data += MAX(moved, 0);
        bytes -= MAX(moved, 0);
    }
    return true;
}

bool tls_read_all(Tls *tls, void *data, size_t bytes, int timeout_ms)
{
    return move_all(tls, true, data, bytes, timeout_ms);
}

bool tls_write_all(Tls *tls, const void *data, size_t bytes, int timeout_ms)
{
    return move_all(tls, false, (char *)data, bytes, timeout_ms);
}

void tls_read_ahead(Tls *tls)
{
    if (tls->ssl)
        SSL_set_read_ahead(tls->ssl, true);
}

void tls_stop_encrypting(Tls *tls)
{
    g_clear_pointer(&tls->ssl, SSL_free);
}

static ssize_t layer_read(void *tls, void *data, size_t bytes)
{
    return tls_read(tls, data, bytes);
}

static ssize_t layer_write(void *tls, const void *data, size_t bytes)
{
    return tls_write(tls, data, bytes);
}

static void layer_free(void *tls)
{
    ((Tls *)tls)->socket = -1;
    tls_free(tls);
}

Wire *tls_into_wire(Tls *tls, const WireHandlers *handlers, void *data)
{
    static const WireLayer layer = {layer_read, layer_write, layer_free};
    Wire *wire = wire_new(tls->socket, handlers, data);

    wire_set_layer(wire, &layer, tls);
    return wire;
}
