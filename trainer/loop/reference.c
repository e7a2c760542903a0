#include "trainer/loop/reference.h"

#include <math.h>
#include <unistd.h>

#include "syncset/protocol/input_names.h"
#include "syncset/protocol/output_names.h"
#include "trainer/objective/reference_logps.h"

/* This often it says how far it is, and writes down what an interruption would otherwise lose. */
#define NOTE_INTERVAL_US (15 * G_USEC_PER_SEC)
#define HASHED_ELEMENTS (1 << 18)

/* A row file, with its tables. */
typedef struct {
    const RowFile *file;
    Checksum checksum;
    float *logps;       /* All ranks have the same. */
    const float *noted; /* What an interrupted attempt left on this rank's node. It lasts for the pass. */
} PairSet;

struct Reference {
    ReferenceLogps *logps;
    GArray *sets; /* of PairSet; the training rows come first */
    bool is_resumed;
    char *notes_path; /* NULL unless this attempt has had pairs to compute. */
    Asset *asset;     /* The rank owns it. */

    /* Like the rank's `stats`, these are all-reduced. */
    double holders, *sums;

    bool has_news; /* This attempt has computed a batch. */
    int64_t pairs_to_do, pairs_done, began_us, noted_us;
};

/* It hashes the values, so that the files' layout does not matter, and all of them, since a few rows may differ. */
static bool identify_model(Trainer *rank, const Origin *start, Checksum *checksum, GError **error)
{
    g_autoptr(Hasher) hasher = hasher_new();

    FOR_EACH (Weight, weight, rank->model->weights) {
        int64_t block = MAX(HASHED_ELEMENTS / weight->columns, 1);
        g_autofree float *values = g_new(float, block * weight->columns);

        hasher_add(hasher, &weight->quantization, sizeof weight->quantization);
        /* A new adapter changes nothing, whatever its seed and its scale. */
        if (start->adapter)
            hasher_add(hasher, &weight->low_rank.scale, sizeof weight->low_rank.scale);
        for (int64_t first = 0; first < weight->rows && (!weight->is_low_rank || start->adapter); first += block) {
            int64_t rows = MIN(block, weight->rows - first);

            if (!origin_read(start, rank->device->host, weight, first, rows, values, error))
                return false;
            hasher_add(hasher, values, rows * weight->columns * sizeof *values);
        }
        if (!rank_advance(rank, error))
            return false;
    }
    *checksum = hasher_result(hasher).checksum;
    return true;
}

/* The name covers all that decides the numbers. */
static char *name_notes(const Trainer *rank, const json_t *config)
{
    const Reference *reference = rank->reference;
    const RankSetup *setup = rank->setup;
    g_autoptr(json_t) key = json_pack("[s, O, O?, i, b]", reference->logps->model.hex, config, setup->spec->lora,
                                      rank->tape->compute_type, rank->args->tf32);
    g_autofree char *line = json_to_line(key), *beside_staging = g_path_get_dirname(setup->staging);
    Blob name = blob_of_bytes(line, strlen(line));

    return g_strconcat(setup->scratch ?: beside_staging, "/", g_array_index(reference->sets, PairSet, 0).checksum.hex,
                       REFERENCE_NOTES, name.checksum.hex, NULL);
}

static void add_set(Reference *reference, const RowFile *file, Checksum checksum)
{
    PairSet set = {file, checksum, reference_logps_table(reference->logps, checksum, row_file_count(file))};

    g_array_append_val(reference->sets, set);
}

static bool keep_for_checkpoints(Reference *reference, GError **error)
{
    fd_close(&reference->asset->fd);
    reference->asset->fd = reference_logps_hold(reference->logps, error);
    return reference->asset->fd >= 0;
}

static bool take_from_checkpoint(Reference *reference, const Checkpoint *checkpoint, GError **error)
{
    g_autofree char *path = g_build_filename(checkpoint->path, REFERENCE_LOGPS, NULL);

    if (!json_object_get(checkpoint->files, REFERENCE_LOGPS))
        return fail(error, SPIN_ERROR_INPUT,
                    "it is not of a run of dpo; to start from its weights, name it as model.from, or as model.adapter "
                    "if it is an adapter's");
    reference->is_resumed = true;
    return reference_logps_read(reference->logps, path, error) && keep_for_checkpoints(reference, error);
}

bool reference_open(Trainer *rank, const Checkpoint *checkpoint, GError **error)
{
    g_autofree char *train_path = g_build_filename(rank->setup->inputs, INPUT_TRAIN, NULL);
    const DpoArgs *dpo = &rank->args->dpo;
    Blob train;

    rank->preference =
        (PreferenceLoss){dpo->beta, g_str_equal(json_string_value(json_array_get(dpo->loss_type, 0)), "ipo"),
                         rank->device->allocate(rank->device, sizeof(PreferenceScore), error)};
    if (!rank->preference.score || (rank->train_rows && !blob_of_file(train_path, &train, error)))
        return false;

    Reference *reference = rank->reference =
        NEW(Reference, reference_logps_new(), g_array_new(false, false, sizeof(PairSet)),
            .asset = NEW(Asset, g_strdup(REFERENCE_LOGPS), -1));

    g_ptr_array_add(rank->assets, reference->asset);
    if (rank->train_rows)
        add_set(reference, rank->train_rows, train.checksum);
    for (guint i = 0; i < rank->validation_sets->len; i++) {
        const ValidationSet *set = &g_array_index(rank->validation_sets, ValidationSet, i);

        add_set(reference, set->rows, set->checksum);
    }
    return !checkpoint || take_from_checkpoint(reference, checkpoint, error);
}

void reference_close(Trainer *rank)
{
    g_autofree Reference *reference = rank->reference;

    /* A checkpoint has all that was noted, or the job is over. */
    if (reference->notes_path && (rank->state.step > rank->start_step || !rank->stopping))
        unlink(reference->notes_path);
    rank->device->release(rank->device, rank->preference.score, sizeof(PreferenceScore));
    reference_logps_free(reference->logps);
    g_array_unref(reference->sets);
    g_free(reference->notes_path);
    g_free(reference->sums);
}

void reference_select(const Trainer *rank, const RowFile *file)
{
    for (guint i = 0; rank->reference && i < rank->reference->sets->len; i++)
        if (g_array_index(rank->reference->sets, PairSet, i).file == file)
            batcher_use_reference(rank->batcher, g_array_index(rank->reference->sets, PairSet, i).logps);
}

static int64_t count_missing(const float *logps, Selection rows)
{
    int64_t missing = 0;

    for (int64_t i = 0; i < rows.count; i++)
        missing += isnan(logps[2 * selection_row(rows, i)]) != 0;
    return missing;
}

typedef bool (*BatchVisitor)(Trainer *rank, const PairSet *set, Selection rows, int64_t max_rows, GError **error);

/*
 * Visits the batches that lack a pair, as training and evaluation will make them. So a short run computes only what it
 * needs, and its first step finds the reference's very bits.
 */
static bool visit_incomplete_batches(Trainer *rank, BatchVisitor visit, GError **error)
{
    const PairSet *set = (const PairSet *)rank->reference->sets->data, *end = set + rank->reference->sets->len;
    int64_t round = rank->args->per_device_eval_batch_size * rank->setup->world_size;
    Cursor cursor = rank->state.cursor;

    for (int64_t step = rank->state.step; rank->train_rows && step < rank->max_steps && !rank->stopping; step++) {
        bool repeats = !rank->setup->spec->data.shuffle && cursor.epoch > rank->state.cursor.epoch + 1;

        if (repeats ||
            (cursor.rows == 0 && !count_missing(set->logps, (Selection){NULL, 0, row_file_count(set->file)})))
            break;

        Selection rows = sampler_next(rank->sampler, &cursor);

        if (count_missing(set->logps, rows) && !visit(rank, set, rows, rank->args->per_device_train_batch_size, error))
            return false;
    }
    for (set += rank->train_rows != NULL; set < end; set++)
        for (int64_t first = 0; first < row_file_count(set->file) && !rank->stopping; first += round) {
            Selection rows = {NULL, first, MIN(round, row_file_count(set->file) - first)};

            if (count_missing(set->logps, rows) && !visit(rank, set, rows, rows.count, error))
                return false;
        }
    return true;
}

/* A pair that is counted gets a stand-in, so that a later epoch does not count it again. */
static bool count_batch(Trainer *rank, const PairSet *set, Selection rows, int64_t max_rows, GError **error)
{
    rank->reference->pairs_to_do += count_missing(set->logps, rows);
    for (int64_t i = 0; i < rows.count; i++)
        if (isnan(set->logps[2 * selection_row(rows, i)]))
            set->logps[2 * selection_row(rows, i)] = INFINITY;
    return true;
}

bool reference_is_complete(Trainer *rank)
{
    Reference *reference = rank->reference;

    reference->pairs_to_do = 0;
    visit_incomplete_batches(rank, count_batch, NULL);
    FOR_EACH (LogpsTable, table, reference->logps->tables)
        for (int64_t row = 0; row < table->rows; row++)
            if (table->values[2 * row] == INFINITY)
                table->values[2 * row] = NAN;
    return reference->pairs_to_do == 0;
}

/* Each rank computes its share of the rows, and leaves zeros for the others'. */
static bool run_batch(Trainer *rank, const PairSet *set, Selection rows, int64_t max_rows, GError **error)
{
    Device *device = rank->device;
    size_t bytes = 2 * rows.count * sizeof(float);
    g_autofree float *values = g_malloc(bytes);
    PreferenceLoss loss = rank->preference;
    StepStats ignored;

    loss.logps = device->allocate(device, bytes, error);
    if (!loss.logps || !rank_run_rows(rank, set->file, rows, max_rows, (Pass){.preference = &loss}, error))
        return false;
    device->download(device, values, loss.logps, bytes);
    device->release(device, loss.logps, bytes);
    for (int64_t i = 0; i < 2 * rows.count; i++)
        rank->reference->sums[i] = values[i];
    return rank_reduce_stats(rank, 0, &ignored, error);
}

static bool write_down(Reference *reference, GError **error)
{
    bool is_written = reference_logps_write(reference->logps, reference->notes_path, error);

    reference->noted_us = g_get_monotonic_time();
    return is_written;
}

static void say_progress(const Trainer *rank)
{
    const Reference *reference = rank->reference;

    if (rank->setup->rank == 0)
        say("reference: %" G_GINT64_FORMAT "/%" G_GINT64_FORMAT " pairs, %.1f s", reference->pairs_done,
            reference->pairs_to_do, (double)(g_get_monotonic_time() - reference->began_us) / G_USEC_PER_SEC);
}

/* If any ranks have noted the batch, the others take it from them. A mean of equal floats is exact in doubles. */
static bool complete_batch(Trainer *rank, const PairSet *set, Selection rows, int64_t max_rows, GError **error)
{
    Reference *reference = rank->reference;
    bool has_noted = count_missing(set->noted, rows) == 0;

    reference->holders = has_noted;
    reference->sums = g_renew(double, reference->sums, 2 * rows.count);
    for (int64_t i = 0; i < 2 * rows.count; i++)
        reference->sums[i] = has_noted ? set->noted[2 * selection_row(rows, i / 2) + i % 2] : 0;
    if (!rank_all_reduce(rank, &reference->holders, 1, error) ||
        (reference->holders == 0 && !run_batch(rank, set, rows, max_rows, error)) ||
        !rank_all_reduce(rank, reference->sums, (int)(2 * rows.count), error))
        return false;
    for (int64_t i = 0; i < 2 * rows.count; i++)
        if (!isfinite(reference->sums[i]))
            return fail(error, SPIN_ERROR_INPUT, "the starting model gives an answer the log-probability %g%s",
                        reference->sums[i], rank->args->fp16 ? "; try bf16" : "");
    reference->pairs_done += count_missing(set->logps, rows);
    for (int64_t i = 0; i < 2 * rows.count; i++) {
        float *logp = &set->logps[2 * selection_row(rows, i / 2) + i % 2];

        *logp = isnan(*logp) ? (float)(reference->sums[i] / MAX(reference->holders, 1)) : *logp;
    }
    reference->has_news |= reference->holders == 0;
    if (!reference->has_news || g_get_monotonic_time() - reference->noted_us < NOTE_INTERVAL_US)
        return true;
    say_progress(rank);
    return write_down(reference, error);
}

bool reference_complete(Trainer *rank, const json_t *config, const Origin *start, GError **error)
{
    Reference *reference = rank->reference;
    g_autoptr(ReferenceLogps) noted = reference_logps_new();
    Checksum model;

    if (!identify_model(rank, start, &model, error))
        return false;
    if (reference->is_resumed && !g_str_equal(reference->logps->model.hex, model.hex))
        return fail(error, SPIN_ERROR_INPUT,
                    "%" G_GINT64_FORMAT " pairs are new to this run, and the spec no longer names the model that it "
                    "started from, which is their reference; name that model again, or start a new run",
                    reference->pairs_to_do);
    reference->logps->model = model;
    reference->notes_path = name_notes(rank, config);
    for (guint i = 0; i < reference->sets->len; i++) {
        PairSet *set = &g_array_index(reference->sets, PairSet, i);

        set->noted = reference_logps_table(noted, set->checksum, row_file_count(set->file));
    }
    /* Notes that are missing or damaged cost only time. */
    reference_logps_read(noted, reference->notes_path, NULL);
    reference->began_us = reference->noted_us = g_get_monotonic_time();
    if (rank->setup->rank == 0)
        say("reference: computing the starting model's log-probabilities of %" G_GINT64_FORMAT " pairs",
            reference->pairs_to_do);
    if (!rank_wait_for_peers(rank, error) || !visit_incomplete_batches(rank, complete_batch, error)) {
        if (reference->has_news)
            write_down(reference, NULL);
        return false;
    }
    say_progress(rank);
    return write_down(reference, error) && keep_for_checkpoints(reference, error);
}
