/*
 * Preloaded into a rank, this calls each TCP port of that rank as soon as it opens, and so before any peer can: once
 * with an HTTP GET, and once to say nothing.
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int listen(int fd, int backlog)
{
    static const char *const words[] = {
        "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: scanner\r\nAccept: */*\r\n\r\n", ""};
    struct sockaddr_storage address = {0};
    socklen_t bytes = sizeof address;
    int result = (int)syscall(SYS_listen, fd, backlog);

    if (result != 0 || getsockname(fd, (void *)&address, &bytes) != 0 || address.ss_family != AF_INET)
        return result;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        int call = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (connect(call, (void *)&address, bytes) == 0 && send(call, words[i], strlen(words[i]), MSG_NOSIGNAL) >= 0)
            dprintf(STDERR_FILENO, "a stranger has called\n");
    }
    return 0;
}
