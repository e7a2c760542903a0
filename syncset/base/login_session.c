#include "syncset/base/login_session.h"

#include <unistd.h>

#include "syncset/base/common.h"

#define MOVE_SECONDS 2

/* Returns whether busctl succeeded with an answer that starts with `expected`. */
G_GNUC_PRINTF(2, 3) static bool busctl(const char *expected, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *call = g_strdup_vprintf(format, arguments), *answer = NULL, *complaint = NULL;
    va_end(arguments);

    g_autofree char *command = g_strdup_printf("busctl --timeout=%d %s", MOVE_SECONDS, call);
    int status;
    return g_spawn_command_line_sync(command, &answer, &complaint, &status, NULL) && status == 0 &&
           g_str_has_prefix(answer, expected);
}

static bool is_in_session(void)
{
    return busctl("o ",
                  "call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager "
                  "GetSessionByPID u %d",
                  getpid());
}

static bool user_lingers(void)
{
    return busctl("b true",
                  "get-property org.freedesktop.login1 /org/freedesktop/login1/user/_%u org.freedesktop.login1.User "
                  "Linger",
                  getuid());
}

void login_session_leave(const char *name)
{
    if (!g_getenv("XDG_RUNTIME_DIR") || !is_in_session() || !user_lingers())
        return;

    bool is_moving = busctl("o ",
                            "--user call org.freedesktop.systemd1 /org/freedesktop/systemd1 "
                            "org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) %s-%d.scope fail "
                            "1 PIDs au 1 %d 0",
                            name, getpid(), getpid());
    int64_t deadline_us = g_get_monotonic_time() + MOVE_SECONDS * G_TIME_SPAN_SECOND;

    /* The call only queues the move, and a child that was forked before it would stay behind. */
    for (; is_moving && g_get_monotonic_time() < deadline_us; g_usleep(10000))
        if (!is_in_session())
            return;
    g_printerr("%s: cannot leave the login's session, so it may be killed at logout\n", name);
}
