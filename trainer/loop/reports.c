#include "trainer/loop/reports.h"

#include <math.h>

#include "syncset/base/blob.h"
#include "syncset/protocol/input_names.h"

#define PROGRESS_INTERVAL_US 100000

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    flockfile(stdout);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
    funlockfile(stdout);
    va_end(arguments);
}

static void set_figure(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, isfinite(value) ? json_real(value) : json_null());
}

void report(const RankSetup *setup, EngineReport message)
{
    setup->report(engine_report_encode(&message));
}

void report_progress(const RankSetup *setup, Progress *progress, bool urgent)
{
    int64_t now_us = g_get_monotonic_time();

    if (!progress->has_news || (!urgent && now_us - progress->reported_at_us < PROGRESS_INTERVAL_US))
        return;

    report(setup, (EngineReport){ENGINE_PROGRESS, .progress = progress->report});
    progress->has_news = false;
    progress->reported_at_us = now_us;
}

static json_t *record_new(TrainPosition position)
{
    return json_pack("{sI sf sf}", "step", (json_int_t)position.step, "epoch", position.epoch, "time",
                     (double)g_get_real_time() / G_USEC_PER_SEC);
}

static void report_record(const RankSetup *setup, json_t *record)
{
    report(setup, (EngineReport){ENGINE_METRIC, .metric = {record}});
    json_decref(record);
}

void report_training(const RankSetup *setup, TrainPosition position, TrainingFigures figures)
{
    if (setup->rank != 0)
        return;

    json_t *record = record_new(position);
    set_figure(record, "loss", figures.loss);
    set_figure(record, "learning_rate", figures.learning_rate);
    set_figure(record, "grad_norm", figures.gradient_norm);
    set_figure(record, "tokens_per_second", figures.tokens_per_second);
    set_figure(record, "loss_scale", figures.loss_scale);
    say("step %" G_GINT64_FORMAT "/%" G_GINT64_FORMAT ": loss %.4f, grad_norm %.3g, lr %.3g, epoch %.2f, %.0f tokens/s",
        position.step, position.max_steps, figures.loss, figures.gradient_norm, figures.learning_rate, position.epoch,
        figures.tokens_per_second);
    report_record(setup, record);
}

void report_epoch(const RankSetup *setup, TrainPosition position, double loss, double seconds, bool is_news)
{
    if (setup->rank != 0)
        return;

    json_t *record = record_new(position);
    set_figure(record, "train_loss", loss);
    set_figure(record, "train_runtime", seconds);
    if (is_news)
        say("epoch %.6g: mean loss %.4f, %.1f s", position.epoch, loss, seconds);
    report_record(setup, record);
}

json_t *evaluation_record(TrainPosition position, const char *set, EvaluationFigures figures)
{
    json_t *record = record_new(position);

    json_object_set_new(record, "eval_set", json_string(set));
    set_figure(record, "eval_loss", figures.loss);
    if (figures.has_perplexity)
        set_figure(record, "eval_perplexity", exp(figures.loss));
    set_figure(record, "eval_accuracy", figures.accuracy);
    json_object_set_new(record, "eval_rows", json_integer(figures.rows));
    set_figure(record, "eval_runtime", figures.seconds);
    return record;
}

void report_evaluation(const RankSetup *setup, TrainPosition position, const char *set, EvaluationFigures figures)
{
    if (setup->rank != 0)
        return;
    say("step %" G_GINT64_FORMAT ": %s loss %.4f, %s %.*f, %" G_GINT64_FORMAT " rows in %.1f s", position.step, set,
        figures.loss, figures.has_perplexity ? "perplexity" : "accuracy", figures.has_perplexity ? 2 : 4,
        figures.has_perplexity ? exp(figures.loss) : figures.accuracy, figures.rows, figures.seconds);

    g_autofree char *rows = g_strconcat(setup->inputs, "/" INPUT_VALIDATION "/", set, ".rows", NULL);
    json_t *record = evaluation_record(position, set, figures);
    Blob blob;

    if (blob_of_file(rows, &blob, NULL))
        json_object_set_new(record, "eval_checksum", json_string(blob.checksum.hex));
    report_record(setup, record);
}
