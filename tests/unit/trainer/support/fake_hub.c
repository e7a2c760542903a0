#include "tests/unit/trainer/support/fake_hub.h"

#include <gio/gio.h>
#include <string.h>

#include "syncset/base/json.h"
#include "tests/unit/test_folder.h"

enum {
    PAGE_ENTRIES = 3,
};

typedef struct {
    const char *name;
    char *url;
    GSocket *socket;
    GThread *thread;
} Server;

typedef struct {
    const Server *server;
    char *path, *query;
    size_t from_byte;
    bool has_token, has_right_token;
    Mishap mishap;
    GOutputStream *output;
} Request;

static struct {
    GMutex lock;
    Server api, store, dead;
    GCancellable *stop;
    json_t *repos;        /* by address: {refs: {name: commit}, trees: {commit: {name: entry}}, gated, private} */
    GHashTable *contents; /* GBytes by checksum */
    GArray *mishaps;
    GPtrArray *log;
} fake;

static void answer_bytes(const Request *request, const char *head, const char *body, size_t bytes)
{
    g_autofree char *start =
        g_strdup_printf("HTTP/1.1 %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n", head, bytes);

    g_output_stream_write_all(request->output, start, strlen(start), NULL, NULL, NULL);
    g_output_stream_write_all(request->output, body, MIN(bytes, request->mishap.cut_after ?: bytes), NULL, NULL, NULL);
}

static void answer(const Request *request, const char *head, const char *body)
{
    answer_bytes(request, head, body ?: "", strlen(body ?: ""));
}

static void answer_content(const Request *request, const char *checksum)
{
    GBytes *content = g_hash_table_lookup(fake.contents, checksum);
    size_t bytes = g_bytes_get_size(content), from = request->mishap.ignores_range ? 0 : request->from_byte;
    g_autofree char *body = g_memdup2(g_bytes_get_data(content, NULL), bytes);
    g_autofree char *head =
        g_strdup_printf("206 Partial Content\r\nContent-Range: bytes %zu-%zu/%zu", from, bytes - 1, bytes);

    if (request->mishap.alters)
        body[bytes - 1] ^= 1;
    answer_bytes(request, from ? head : "200 OK", body + from, bytes - from);
}

static void answer_tree(const Request *request, json_t *tree, bool hides_checksums)
{
    const char *cursor = strstr(request->query, "cursor="), *name;
    size_t first = cursor ? strtoul(cursor + strlen("cursor="), NULL, 10) : 0, index = 0;
    g_autoptr(json_t) page = json_pack("[{s:s, s:s, s:i}]", "type", "directory", "path", "a-folder", "size", 0);
    g_autofree char *link = g_strdup_printf("200 OK\r\nLink: <%s%s?recursive=true&cursor=%zu>; rel=\"next\"",
                                            fake.api.url, request->path, first + PAGE_ENTRIES);
    json_t *entry;

    g_assert_nonnull(strstr(request->query, "recursive=true"));
    json_object_foreach (tree, name, entry) {
        g_autoptr(json_t) shown = json_deep_copy(entry);

        if (hides_checksums)
            json_object_set_new(json_object_get(shown, "lfs"), "oid", json_string("****************"));
        if (index >= first && index < first + PAGE_ENTRIES)
            json_array_append(page, shown);
        index++;
    }

    g_autofree char *body = json_to_line(page);

    answer(request, index > first + PAGE_ENTRIES ? link : "200 OK", body);
}

static void answer_file(const Request *request, const json_t *entry)
{
    const char *sha256 = json_get_string(json_object_get(entry, "lfs"), "oid");
    g_autofree char *name = g_uri_escape_string(json_get_string(entry, "path") ?: "", NULL, false);
    g_autofree char *redirect = g_strdup_printf("302 Found\r\nLocation: %s/%s/%s", fake.store.url, sha256 ?: "", name);

    if (!entry)
        answer(request, "404 Not Found\r\nX-Error-Code: EntryNotFound", NULL);
    else if (sha256)
        answer(request, redirect, "Found");
    else
        answer_content(request, json_get_string(entry, "oid"));
}

static void answer_api(const Request *request)
{
    g_auto(GStrv) parts = g_regex_split_simple("^(?:/api(?:/models)?)?/(.+?)/(revision|tree|resolve)/([^/]+)/?(.*)$",
                                               request->path, 0, 0);

    g_assert_cmpuint(g_strv_length(parts), >=, 5);

    g_autofree char *revision = g_uri_unescape_string(parts[3], NULL), *name = g_uri_unescape_string(parts[4], NULL);
    const json_t *repo = json_object_get(fake.repos, parts[1]);
    const char *commit = json_get_string(json_object_get(repo, "refs"), revision) ?: revision;
    json_t *tree = json_object_get(json_object_get(repo, "trees"), commit);
    bool is_kept_out = json_get_bool(repo, "gated") && !request->has_right_token;
    g_autofree char *about = g_strdup_printf("{\"sha\": \"%s\"}", commit);

    if (!repo || (json_get_bool(repo, "private") && !request->has_right_token))
        answer(request, request->has_right_token ? "404 Not Found\r\nX-Error-Code: RepoNotFound" : "401 No", NULL);
    else if (!tree)
        answer(request, "404 Not Found\r\nX-Error-Code: RevisionNotFound", NULL);
    else if (g_str_equal(parts[2], "revision"))
        answer(request, "200 OK", about);
    else if (g_str_equal(parts[2], "tree"))
        answer_tree(request, tree, is_kept_out);
    else if (is_kept_out)
        answer(request, request->has_token ? "403 No\r\nx-error-code: GatedRepo" : "401 No\r\nx-error-code: GatedRepo",
               NULL);
    else
        answer_file(request, json_object_get(tree, name));
}

static void read_request(Request *request, const char *first, GDataInputStream *input)
{
    /* A request to a proxy has the whole URL. */
    g_auto(GStrv) parts = g_regex_split_simple("^GET (?:http://[^/]+)?([^? ]+)[?]?(\\S*) HTTP.*", first, 0, 0);

    request->path = g_strdup(parts[1]);
    request->query = g_strdup(parts[2]);
    while (true) {
        g_autofree char *line = g_data_input_stream_read_line(input, NULL, NULL, NULL);

        if (!line || !*g_strchomp(line))
            return;
        if (g_str_has_prefix(line, "Range: bytes="))
            request->from_byte = strtoul(line + strlen("Range: bytes="), NULL, 10);
        request->has_token |= g_str_has_prefix(line, "Authorization:");
        request->has_right_token |= g_str_equal(line, "Authorization: Bearer " FAKE_TOKEN);
    }
}

static void log_request(Request *request)
{
    char *line = g_strdup_printf("%s %s from %zu %s", request->server->name, request->path, request->from_byte,
                                 request->has_token ? "token" : "anonymous");

    g_ptr_array_add(fake.log, line);
    for (guint i = 0; i < fake.mishaps->len && !request->mishap.match; i++) {
        Mishap *mishap = &g_array_index(fake.mishaps, Mishap, i);

        if (strstr(line, mishap->match) && mishap->times-- > 0)
            request->mishap = *mishap;
    }
}

static void serve(const Server *server, GIOStream *connection)
{
    g_autoptr(GDataInputStream) input = g_data_input_stream_new(g_io_stream_get_input_stream(connection));
    Request request = {server, .output = g_io_stream_get_output_stream(connection)};
    g_autofree char *first = g_data_input_stream_read_line(input, NULL, NULL, NULL);

    if (!first)
        return;
    read_request(&request, first, input);

    g_auto(GStrv) parts = g_strsplit(request.path, "/", -1);

    g_mutex_lock(&fake.lock);
    log_request(&request);
    if (request.mishap.stays_silent)
        g_data_input_stream_read_byte(input, NULL, NULL);
    else if (request.mishap.head)
        answer(&request, request.mishap.head, request.mishap.body);
    else if (server == &fake.store)
        answer_content(&request, parts[1]);
    else
        answer_api(&request);
    g_mutex_unlock(&fake.lock);
    g_free(request.path);
    g_free(request.query);
}

static void *run_server(void *data)
{
    const Server *server = data;

    while (true) {
        g_autoptr(GSocket) socket = g_socket_accept(server->socket, fake.stop, NULL);

        if (!socket)
            return NULL;

        g_autoptr(GSocketConnection) connection = g_socket_connection_factory_create_connection(socket);

        serve(server, G_IO_STREAM(connection));
    }
}

/* One without a name holds its port, and does not listen. */
static void start_server(Server *server, const char *name)
{
    g_autoptr(GSocketAddress) any_port = g_inet_socket_address_new_from_string("127.0.0.1", 0);

    *server = (Server){name, .socket = g_socket_new(G_SOCKET_FAMILY_IPV4, G_SOCKET_TYPE_STREAM, 0, NULL)};
    g_assert_true(g_socket_bind(server->socket, any_port, false, NULL));

    g_autoptr(GSocketAddress) address = g_socket_get_local_address(server->socket, NULL);

    server->url = g_strdup_printf("http://127.0.0.1:%u", g_inet_socket_address_get_port((GInetSocketAddress *)address));
    if (name) {
        g_assert_true(g_socket_listen(server->socket, NULL));
        server->thread = g_thread_new(name, run_server, server);
    }
}

static void stop(void *unused)
{
    Server *servers[] = {&fake.api, &fake.store, &fake.dead};

    g_cancellable_cancel(fake.stop);
    for (size_t i = 0; i < G_N_ELEMENTS(servers); i++) {
        g_clear_pointer(&servers[i]->thread, g_thread_join);
        g_object_unref(servers[i]->socket);
        g_free(servers[i]->url);
    }
    g_object_unref(fake.stop);
    json_decref(fake.repos);
    g_hash_table_unref(fake.contents);
    g_array_unref(fake.mishaps);
    g_ptr_array_unref(fake.log);
    g_setenv("HF_HUB_OFFLINE", "1", true);
}

void fake_hub_start(void)
{
    g_auto(GStrv) variables = g_listenv();
    g_autofree char *home = g_build_filename(test_folder(), "hf", NULL);

    for (char **name = variables; *name; name++)
        if (g_regex_match_simple("^(HF_|HUGGING|TRANSFORMERS_)|_proxy$", *name, G_REGEX_CASELESS, 0))
            g_unsetenv(*name);
    fake.stop = g_cancellable_new();
    fake.repos = json_object();
    fake.contents = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    fake.mishaps = g_array_new(false, false, sizeof(Mishap));
    fake.log = g_ptr_array_new_with_free_func(g_free);
    start_server(&fake.api, "api");
    start_server(&fake.store, "store");
    start_server(&fake.dead, NULL);
    g_setenv("HF_HOME", home, true);
    g_setenv("HF_ENDPOINT", fake.api.url, true);
    g_test_queue_destroy(stop, NULL);
}

const char *fake_hub_url(void)
{
    return fake.api.url;
}

const char *fake_hub_dead_url(void)
{
    return fake.dead.url;
}

static json_t *store_content(const char *name, const void *data, size_t bytes)
{
    g_autoptr(GString) object = g_string_new(NULL);
    bool is_large = g_regex_match_simple("\\.(bin|gz|safetensors)$", name, 0, 0);

    g_string_printf(object, "blob %zu%c", bytes, 0);
    g_string_append_len(object, data, (gssize)bytes);

    g_autofree char *sha1 = g_compute_checksum_for_data(G_CHECKSUM_SHA1, (guchar *)object->str, object->len);
    g_autofree char *sha256 = g_compute_checksum_for_data(G_CHECKSUM_SHA256, data, bytes);

    g_hash_table_insert(fake.contents, g_strdup(is_large ? sha256 : sha1), g_bytes_new(data, bytes));
    return json_pack("{s:s, s:s, s:I, s:s, s:o*}", "type", "file", "path", name, "size", (json_int_t)bytes, "oid", sha1,
                     "lfs", is_large ? json_pack("{s:s, s:I}", "oid", sha256, "size", (json_int_t)bytes) : NULL);
}

const char *fake_hub_put_bytes(const char *address, const char *name, const void *data, size_t bytes)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fake.lock);

    if (!json_object_get(fake.repos, address))
        json_object_set_new(fake.repos, address, json_pack("{s:{s:s}, s:{s:{}}}", "refs", "main", "", "trees", ""));

    json_t *refs = json_object_get(json_object_get(fake.repos, address), "refs");
    json_t *trees = json_object_get(json_object_get(fake.repos, address), "trees");
    json_t *tree = json_copy(json_object_get(trees, json_get_string(refs, "main")));

    json_object_set_new(tree, name, store_content(name, data, bytes));

    g_autofree char *listing = json_to_line(tree);
    char *commit = g_compute_checksum_for_string(G_CHECKSUM_SHA1, listing, -1);

    json_object_set_new(trees, commit, tree);
    json_object_set_new(refs, "main", json_string(commit));
    g_test_queue_free(commit);
    return commit;
}

const char *fake_hub_put(const char *address, const char *name, const char *text)
{
    return fake_hub_put_bytes(address, name, text, strlen(text));
}

void fake_hub_tag(const char *address, const char *revision)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fake.lock);
    json_t *refs = json_object_get(json_object_get(fake.repos, address), "refs");

    json_object_set(refs, revision, json_object_get(refs, "main"));
}

static void mark(const char *address, const char *key)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fake.lock);

    json_object_set_new(json_object_get(fake.repos, address), key, json_true());
}

void fake_hub_gate(const char *address)
{
    mark(address, "gated");
}

void fake_hub_hide(const char *address)
{
    mark(address, "private");
}

void fake_hub_plan(Mishap mishap)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fake.lock);

    g_array_append_val(fake.mishaps, mishap);
}

int fake_hub_count(const char *words)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fake.lock);
    int count = 0;

    for (guint i = 0; i < fake.log->len; i++)
        count += strstr(fake.log->pdata[i], words) != NULL;
    return count;
}

void fake_hub_forget_requests(void)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&fake.lock);

    g_ptr_array_set_size(fake.log, 0);
}
