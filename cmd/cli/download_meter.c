#include "cmd/cli/download_meter.h"

#include <unistd.h>

#include "cmd/cli/live.h"
#include "syncset/base/units.h"
#include "trainer/hub/progress.h"

/* The rate is measured from when bytes last began to move. */
static struct {
    int64_t began_us, first_bytes, drawn_us;
} meter;

static void draw(const char *text)
{
    g_auto(Page) frame = live_page(STDERR_FILENO);

    page_add(&frame, INK_PLAIN, "%s", text);
    page_end_line(&frame);
    if (terminal_can_redraw(STDERR_FILENO))
        live_show(STDERR_FILENO, &frame);
}

static void draw_transfer(const HubProgress *progress, int64_t now_us)
{
    double bytes_per_s = (double)(progress->bytes - meter.first_bytes) * 1e6 / (double)(now_us - meter.began_us);

    if (bytes_per_s < 1)
        return;

    g_autofree char *total = g_format_size(progress->total_bytes), *rate = g_format_size((guint64)bytes_per_s);
    g_autofree char *left =
        format_duration((int64_t)((double)(progress->total_bytes - progress->bytes) / bytes_per_s) * 1000);
    g_autofree char *line = g_strdup_printf("%3.0f%% of %s, %s/s, %s left: %s",
                                            100.0 * (double)progress->bytes / (double)progress->total_bytes, total,
                                            rate, left, progress->name);

    draw(line);
}

static void watch(const HubProgress *progress)
{
    int64_t now_us = g_get_monotonic_time();

    if (!progress) {
        live_erase();
        meter.began_us = 0;
    } else if (progress->delay) {
        g_autofree char *line = g_strdup_printf("%s: %s", progress->name, progress->delay);

        draw(line);
        meter.began_us = 0;
    } else if (!meter.began_us) {
        meter.began_us = meter.drawn_us = now_us;
        meter.first_bytes = progress->bytes;
    } else if (now_us - meter.drawn_us >= REDRAW_US) {
        meter.drawn_us = now_us;
        draw_transfer(progress, now_us);
    }
}

void show_downloads(void)
{
    hub_watch(watch);
}
