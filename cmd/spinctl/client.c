#include "cmd/spinctl/client.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "syncset/base/files.h"
#include "syncset/protocol/home.h"
#include "syncset/protocol/protocol.h"
#include "syncset/protocol/wire.h"

enum {
    PATIENCE_US = 30 * G_USEC_PER_SEC,
    MOST_TRIES = 4,
};

static struct {
    char *home;
    GPid starting; /* a controller that we started, until it answers or ends */
    int64_t log_bytes;
    Wire *wire;
    json_t *reply, *status;
    bool watching, dismissed;
} client;

const char *client_home(void)
{
    g_autoptr(GError) error = NULL;

    if (!client.home && !(client.home = home_open(&error)))
        die_of(error);
    return client.home;
}

static void on_frame(const Frame *frame, void *unused)
{
    const char *type = json_get_string(frame->message, "type");

    if (g_str_equal(type, "reply")) {
        client.reply = json_incref(frame->message);
    } else if (g_str_equal(type, "status")) {
        json_decref(client.status);
        client.status = json_incref(json_object_get(frame->message, "result"));
    } else if (g_str_equal(type, "goodbye")) {
        client.dismissed = true;
    }
}

static void on_closed(const GError *cause, void *unused)
{
    g_clear_pointer(&client.wire, wire_free);
    client.watching = false;
}

bool client_connect_if_running(void)
{
    static const WireHandlers handlers = {on_frame, on_closed};
    int fd = client.wire ? -1 : unix_connect(client_home(), CONTROLLER_SOCKET, NULL);

    if (fd >= 0)
        client.wire = wire_new(fd, &handlers, NULL);
    return client.wire;
}

static void leave_the_terminal(void *unused)
{
    setsid();
}

void client_warm_up(void)
{
    if (client.starting || client_connect_if_running())
        return;

    g_autofree char *program = sibling_program("spind");
    g_autofree char *log_path = g_build_filename(client_home(), CONTROLLER_LOG, NULL);
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "SPIN_HOME", client_home(), true);
    g_auto(Fd) log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    g_autoptr(GError) error = NULL;

    client.log_bytes = MAX(file_size(log_path), 0);
    if (log < 0 || !g_spawn_async_with_fds("/", (char *[]){program, NULL}, environment, G_SPAWN_DO_NOT_REAP_CHILD,
                                           leave_the_terminal, NULL, &client.starting, -1, log, log, &error))
        die(EXIT_NO_ANSWER, "cannot start the controller: %s", error ? error->message : g_strerror(errno));
}

/* One that lost the race to another controller, or was killed, is no reason to give up. */
static void check_on_start(void)
{
    g_autofree char *log_path = g_build_filename(client_home(), CONTROLLER_LOG, NULL);
    g_autofree char *log = NULL;
    size_t bytes = 0;
    int status;

    if (waitpid(client.starting, &status, WNOHANG) == 0)
        return;
    client.starting = 0;
    if (WIFSIGNALED(status) || WEXITSTATUS(status) == EXIT_NO_ANSWER || WEXITSTATUS(status) == EXIT_DONE) {
        g_usleep(20000);
        return;
    }
    g_file_get_contents(log_path, &log, &bytes, NULL);
    die(EXIT_NO_ANSWER, "the controller did not start: %s",
        log ? g_strstrip(log + MIN((size_t)client.log_bytes, bytes)) : "");
}

static void connect_or_start(void)
{
    int64_t deadline_us = g_get_monotonic_time() + PATIENCE_US;

    if (client.dismissed)
        die(EXIT_NO_ANSWER, "the controller was shut down");
    while (!client_connect_if_running()) {
        if (g_get_monotonic_time() > deadline_us)
            die(EXIT_NO_ANSWER, "the controller does not start; see %s/" CONTROLLER_LOG, client_home());
        client_warm_up();
        g_usleep(1000);
        if (client.starting)
            check_on_start();
    }
}

static gboolean wake(void *unused)
{
    return G_SOURCE_CONTINUE;
}

/* Returns once `*awaited` is set, the connection is lost or the time is up. */
static void await(json_t *const *awaited, int64_t until_us)
{
    guint alarm = g_timeout_add(CLAMP((until_us - g_get_monotonic_time()) / 1000 + 1, 1, 1000), wake, NULL);

    while (!*awaited && client.wire && g_get_monotonic_time() < until_us)
        g_main_context_iteration(NULL, true);
    g_source_remove(alarm);
}

void client_await_close(void)
{
    await(&(json_t *){NULL}, g_get_monotonic_time() + PATIENCE_US);
}

/* Every request is safe to repeat, so one whose controller died goes to the next. */
static json_t *exchange(const char *type, json_t *request)
{
    g_autoptr(json_t) message = request ?: json_object();
    bool starts_watch = g_str_equal(type, "watch") || g_str_equal(type, "goal");

    json_object_update_new(
        message, json_pack("{s:s, s:i, s:s}", "type", type, "protocol", PROTOCOL_VERSION, "release", SPIN_VERSION));
    json_object_set_new(message, "ssh_agent", json_text(g_getenv("SSH_AUTH_SOCK")));
    if (starts_watch)
        g_clear_pointer(&client.status, json_decref);
    for (int tries = 0; !client.reply; tries++) {
        if (tries == MOST_TRIES)
            die(EXIT_NO_ANSWER, "the controller keeps stopping; see %s/" CONTROLLER_LOG, client_home());
        connect_or_start();
        wire_send(client.wire, json_incref(message));
        await(&client.reply, g_get_monotonic_time() + PATIENCE_US);
        if (!client.reply && client.wire)
            die(EXIT_NO_ANSWER, "the controller does not answer");
    }
    client.watching |= client.wire && starts_watch;
    return g_steal_pointer(&client.reply);
}

static json_t *result_of(const json_t *reply)
{
    if (json_get_string(reply, "error"))
        die_of(g_error_new_literal(SPIN_ERROR, (int)json_get_int(reply, "code"), json_get_string(reply, "error")));
    return json_incref(json_object_get(reply, "result"));
}

json_t *ask(const char *type, json_t *request)
{
    g_autoptr(json_t) reply = exchange(type, request);

    return result_of(reply);
}

/* NULL if there is no such job. */
static json_t *ask_about_job(const char *type, const char *name)
{
    g_autoptr(json_t) reply = exchange(type, json_pack("{s:s}", "name", name));

    return json_get_string(reply, "error") && json_get_int(reply, "code") == SPIN_ERROR_INPUT ? NULL : result_of(reply);
}

json_t *ask_if_there(const char *name)
{
    return ask_about_job("job", name);
}

json_t *ask_about(const char *type, const char *name)
{
    return ask(type, json_pack("{s:s}", "name", name));
}

json_t *ask_for_all(const char *type, json_t *request)
{
    g_autoptr(json_t) owned = request;
    json_t *all = json_array();

    for (;;) {
        g_autoptr(json_t) page = ask(type, json_incref(owned));

        if (json_array_size(page) == 0)
            return all;
        json_array_extend(all, page);
        json_object_set(owned, "after", json_object_get(json_array_get(page, json_array_size(page) - 1), "id"));
    }
}

json_t *ask_for_nodes(int64_t patience_ms)
{
    for (int64_t deadline_us = g_get_monotonic_time() + patience_ms * 1000;; g_usleep(10000)) {
        g_autoptr(json_t) nodes = ask("nodes", NULL);
        bool connecting = false;

        for (size_t i = 0; i < json_array_size(nodes); i++)
            connecting |= json_get_bool(json_array_get(nodes, i), "connecting");
        if (!connecting || g_get_monotonic_time() > deadline_us)
            return g_steal_pointer(&nodes);
    }
}

void client_forget_watch(void)
{
    g_clear_pointer(&client.status, json_decref);
    client.watching = false;
}

json_t *next_status(const char *name, int64_t until_us)
{
    while (!client.status) {
        if (!client.watching) {
            g_autoptr(json_t) watched = ask_about_job("watch", name);

            if (!watched)
                return json_null();
        }
        await(&client.status, until_us);
        /* News of the job that was watched before may have been on its way. */
        if (json_is_object(client.status) && !g_str_equal(json_get_string(client.status, "name"), name))
            g_clear_pointer(&client.status, json_decref);
        if (!client.status && g_get_monotonic_time() >= until_us)
            return NULL;
    }
    return g_steal_pointer(&client.status);
}

void update_status(json_t **status, const char *name, int64_t until_us)
{
    json_t *newer = next_status(name, until_us);

    if (newer) {
        json_decref(*status);
        *status = newer;
    }
}
