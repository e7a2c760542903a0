/*
 * Between frames the cursor rests at the frame's start. That place stays right when a resize rewraps the lines, as a
 * count of lines to go up would not.
 */
#include "cmd/cli/live.h"

#include <signal.h>
#include <termios.h>
#include <unistd.h>

#define ERASE_LINE "\033[K"
#define ERASE_BELOW "\033[J"
#define HIDE_CURSOR "\033[?25l"
#define SHOW_CURSOR "\033[?25h"
#define TO_CORNER "\033[H"
#define TO_ALTERNATE_SCREEN "\033[?1049h"
#define TO_MAIN_SCREEN "\033[?1049l"

static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};

/* It changes only while those signals are held back. */
static struct {
    int fd;
    volatile sig_atomic_t is_shown;
    bool is_alone;
    bool has_stopped_echo;
    char *frame; /* The codes that draw the frame, from its start to its end. */
    Screen screen;
    char *farewell;
} live;

static void write_text(int fd, const char *text)
{
    for (ssize_t written; *text && (written = write(fd, text, strlen(text))) > 0;)
        text += written;
}

/* Returns whether that was a change. Other programs may be setting this terminal's modes too, so no other is touched.
 */
static bool set_echo(int fd, bool echoes)
{
    struct termios modes;

    if (tcgetattr(fd, &modes) != 0 || (bool)(modes.c_lflag & ECHO) == echoes)
        return false;
    modes.c_lflag ^= ECHO;
    return tcsetattr(fd, TCSANOW, &modes) == 0;
}

static void leave(bool keeps_frame)
{
    if (!live.is_shown)
        return;
    live.is_shown = false;
    if (live.is_alone)
        write_text(live.fd, TO_CORNER ERASE_BELOW TO_MAIN_SCREEN);
    write_text(live.fd, keeps_frame ? live.frame : "\r" ERASE_LINE "\n" ERASE_BELOW "\033[A");
    write_text(live.fd, SHOW_CURSOR);
    if (live.has_stopped_echo)
        set_echo(live.fd, true);
}

/* Dying of the signal itself lets a shell stop the script that ran this. */
static void on_signal(int number)
{
    int saved_errno = errno;
    bool was_shown = live.is_shown;
    struct sigaction ours;
    sigset_t only_this;

    leave(true);
    if (number == SIGINT && live.farewell) {
        write_text(STDERR_FILENO, !was_shown && isatty(STDERR_FILENO) ? "\n" : ""); /* This ends the echoed ^C. */
        write_text(STDERR_FILENO, live.farewell);
    }
    sigemptyset(&only_this);
    sigaddset(&only_this, number);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    sigprocmask(SIG_UNBLOCK, &only_this, NULL);
    raise(number);
    sigaction(number, &ours, NULL);
    errno = saved_errno;
}

typedef sigset_t Hold;

/* Signals that the program ignores, or handles itself, stay so. */
static Hold hold_signals(void)
{
    struct sigaction ours = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, present;
    Hold before;

    sigemptyset(&ours.sa_mask);
    for (size_t i = 0; i < G_N_ELEMENTS(caught); i++)
        sigaddset(&ours.sa_mask, caught[i]);
    sigprocmask(SIG_BLOCK, &ours.sa_mask, &before);
    for (size_t i = 0; i < G_N_ELEMENTS(caught); i++)
        if (sigaction(caught[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
            sigaction(caught[i], &ours, NULL);
    return before;
}

static void release_signals(Hold *before)
{
    sigprocmask(SIG_SETMASK, before, NULL);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Hold, release_signals)
#define HOLD_SIGNALS() G_GNUC_UNUSED g_auto(Hold) hold = hold_signals()

/* The last row is the cursor's, after a frame that is kept. */
Page live_page(int fd)
{
    Screen screen = screen_of(fd);

    screen.rows = MAX(terminal_rows(fd) - 1, 1);
    return page_new(screen);
}

/* Typed keys would move the cursor. */
static void take_terminal(int fd, bool is_alone)
{
    fflush(stdout);
    live.has_stopped_echo = set_echo(fd, false);
    write_text(fd, is_alone ? HIDE_CURSOR TO_ALTERNATE_SCREEN : HIDE_CURSOR);
    live.is_alone = is_alone;
    live.fd = fd;
    live.is_shown = true;
}

static void show(int fd, const Page *frame, bool is_alone)
{
    HOLD_SIGNALS();
    g_autoptr(GString) codes = g_string_new(frame->text->str);
    int lines = (int)g_string_replace(codes, "\n", "\n" ERASE_LINE, 0);

    g_string_append(g_string_prepend(codes, "\r" ERASE_LINE), ERASE_BELOW);
    if (live.is_shown && g_str_equal(codes->str, live.frame) && frame->screen.columns == live.screen.columns &&
        frame->screen.rows == live.screen.rows)
        return;
    if (!live.is_shown)
        take_terminal(fd, is_alone);
    g_free(live.frame);
    live.frame = g_strdup(codes->str);
    live.screen = frame->screen;
    if (is_alone)
        g_string_prepend(codes, TO_CORNER);
    else if (lines > 0)
        g_string_append_printf(codes, "\033[%dA", lines);
    write_text(fd, codes->str);
}

void live_show(int fd, const Page *frame)
{
    show(fd, frame, false);
}

void live_show_alone(int fd, const Page *frame)
{
    show(fd, frame, true);
}

static void leave_now(bool keeps_frame)
{
    if (live.is_shown) {
        HOLD_SIGNALS();
        leave(keeps_frame);
    }
}

void live_erase(void)
{
    leave_now(false);
}

void live_keep(void)
{
    leave_now(true);
}

void on_interrupt_say(const char *format, ...)
{
    HOLD_SIGNALS();
    g_autofree char *text = FORMATTED(format);
    g_auto(Page) page = page_new(screen_of(STDERR_FILENO));

    page_flow(&page, INK_PLAIN, 0, "%s", text);
    page_end_line(&page);
    g_free(live.farewell);
    live.farewell = g_strdup(page.text->str);
}
