/* What is quick to check comes first, so that a slip in the spec is reported before a corpus is tokenized. */
#include "trainer/prepare.h"

#include <inttypes.h>
#include <string.h>

#include "syncset/files.h"
#include "trainer/data/corpus_cache.h"
#include "trainer/model/config.h"
#include "trainer/model_folder.h"
#include "trainer/tokenizer/bundle.h"

#define GENERATION_CONFIG "generation_config.json"

enum {
    DEFAULT_MAX_LENGTH = 1024,
    MAX_THREADS = 16,     /* beyond this, reading and writing set the pace */
    NOTABLE_PERCENT = 10, /* of rows dropped or cut */
};

typedef struct {
    char *key;   /* in the spec, for messages */
    char *input; /* the name of its row file */
    GPtrArray *sources;
} DataSet;

/* A small file on its way into the blob folder. */
typedef struct {
    const char *name, *blob_folder;
    GBytes *content;
    GThread *thread; /* until it is joined, it owns the rest */
    Blob blob;
    GError *error;
} Asset;

typedef struct {
    const TrainSpec *spec;
    const char *blob_folder;
    Prepared *result;

    const char *tokenizer_source;
    TokenizerBundle *tokenizer;
    json_t *config;
    GStrv weights; /* NULL for a model that starts at random */
    CorpusSettings settings;
    GPtrArray *data_sets, *assets;
    int64_t longest_row;
} Preparation;

static void data_set_free(void *data)
{
    DataSet *set = data;

    g_clear_pointer(&set->sources, g_ptr_array_unref);
    g_free(set->input);
    g_free(set->key);
    g_free(set);
}

static void asset_free(void *data)
{
    Asset *asset = data;

    g_clear_pointer(&asset->thread, g_thread_join);
    g_clear_error(&asset->error);
    g_bytes_unref(asset->content);
    g_free(asset);
}

static void preparation_clear(Preparation *work)
{
    g_ptr_array_unref(work->assets);
    prepared_free(work->result);
    tokenizer_bundle_free(work->tokenizer);
    json_decref(work->config);
    g_strfreev(work->weights);
    g_ptr_array_unref(work->data_sets);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Preparation, preparation_clear)

/* Checking. */

static bool open_tokenizer(Preparation *work, GError **error)
{
    const char *from = work->spec->tokenizer.from;

    if (from && !g_str_equal(from, TOKENIZER_BYTES) && !model_folder_check_exists("tokenizer.from", from, error))
        return false;
    work->tokenizer_source = from ?: work->spec->model.from ?: TOKENIZER_BYTES;
    work->tokenizer = tokenizer_bundle_open(work->tokenizer_source, error);
    if (!work->tokenizer)
        return false;
    for (size_t i = 0; i < work->tokenizer->notes->len; i++)
        g_ptr_array_add(work->result->notes, g_strdup(work->tokenizer->notes->pdata[i]));
    return true;
}

static bool resolve_model(Preparation *work, GError **error)
{
    const ModelSpec *model = &work->spec->model;
    g_autoptr(json_t) stored = NULL;

    if (model->from && (!model_folder_check_exists("model.from", model->from, error) ||
                        !(stored = model_folder_config(model->from, error))))
        return false;
    if (!open_tokenizer(work, error))
        return false;

    int32_t end_of_text = work->tokenizer->end_of_text;
    Vocabulary vocabulary = {tokenizer_size(work->tokenizer->tokenizer), end_of_text == NO_TOKEN ? UNSET : end_of_text};
    int64_t embedded = json_get_int(stored, "vocab_size");

    if (model->init == INIT_PRETRAINED && embedded > 0 && vocabulary.size > embedded)
        return fail(error, SPIN_ERROR_INPUT,
                    "the tokenizer (%s) has %" PRId64 " tokens, but the weights in %s have a vocab_size of %" PRId64
                    "; use the model's own tokenizer, or set model.init to random",
                    work->tokenizer_source, vocabulary.size, model->from, embedded);
    work->config = model_config_resolve(stored, model->config, &vocabulary, error);
    if (!work->config)
        g_prefix_error(error, "model: ");
    return work->config != NULL;
}

static bool find_weights(Preparation *work, GError **error)
{
    const ModelSpec *model = &work->spec->model;

    if (!model->from || model->init == INIT_RANDOM)
        return true;
    work->weights = model_folder_weights(model->from, error);
    return work->weights && model_check_weights(work->config, (const char *const *)work->weights, error);
}

static bool choose_settings(Preparation *work, GError **error)
{
    const DataSpec *data = &work->spec->data;
    const Frame *frame = tokenizer_frame(work->tokenizer->tokenizer);
    int64_t limit = model_max_length(work->config);
    int64_t least = MAX(2, frame->before->len + frame->after->len + 1);
    int64_t max_length = data->max_length == UNSET ? MIN(limit, DEFAULT_MAX_LENGTH) : data->max_length;

    if (max_length > limit)
        return fail(error, SPIN_ERROR_INPUT,
                    "data.max_length is %" PRId64 ", but the model has only %" PRId64 " positions; lower it to that",
                    max_length, limit);
    if (max_length < least)
        return fail(error, SPIN_ERROR_INPUT,
                    "data.max_length is %" PRId64 ", but a row needs at least %" PRId64 " tokens", max_length, least);
    work->settings = (CorpusSettings){
        .tokenizer = work->tokenizer->tokenizer,
        .end_of_text = work->tokenizer->end_of_text,
        .text = data->text,
        .max_length = (int)MIN(max_length, G_MAXINT),
        .packing = data->packing,
        .threads = (int)MIN(g_get_num_processors(), MAX_THREADS),
    };
    return true;
}

static bool add_data_set(Preparation *work, const char *key, const char *input, const json_t *patterns, GError **error)
{
    DataSet set = {.sources = data_sources_find(patterns, error)};

    if (!set.sources) {
        g_prefix_error(error, "%s: ", key);
        return false;
    }
    set.key = g_strdup(key);
    set.input = g_strdup(input);
    g_ptr_array_add(work->data_sets, g_memdup2(&set, sizeof set));
    return true;
}

static bool find_data(Preparation *work, GError **error)
{
    const DataSpec *data = &work->spec->data;
    const char *name;
    json_t *patterns;

    if (work->spec->args.do_train && !add_data_set(work, "data.train", INPUT_TRAIN, data->train, error))
        return false;
    if (data->validation &&
        !add_data_set(work, "data.validation", INPUT_VALIDATION "/validation.rows", data->validation, error))
        return false;
    json_object_foreach (data->validation_sets, name, patterns) {
        g_autofree char *key = g_strconcat("data.validation_sets.", name, NULL);
        g_autofree char *input = g_strconcat(INPUT_VALIDATION "/", name, ".rows", NULL);

        if (!*name || strchr(name, '/'))
            return fail(error, SPIN_ERROR_INPUT, "%s: the name of a set cannot be empty or hold a \"/\"", key);
        if (!add_data_set(work, key, input, patterns, error))
            return false;
    }
    return true;
}

/* Storing. */

static void add_input(Preparation *work, const char *folder, const char *name, const Blob *blob)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);

    json_object_set_new(work->result->inputs, path, blob_to_json(blob));
}

static bool store_file(Preparation *work, const char *folder, const char *path, GError **error)
{
    g_autofree char *name = g_path_get_basename(path);
    Blob blob;

    if (!blob_store_file(work->blob_folder, path, &blob, error))
        return false;
    add_input(work, folder, name, &blob);
    return true;
}

static void *store_asset(void *data)
{
    Asset *asset = data;

    blob_store_bytes(asset->blob_folder, g_bytes_get_data(asset->content, NULL), g_bytes_get_size(asset->content),
                     &asset->blob, &asset->error);
    return NULL;
}

/* Waiting for the disk is most of a small job's preparation, and syncs that overlap share the wait. */
static void begin_asset(Preparation *work, const char *name, GBytes *content)
{
    Asset *asset = g_new(Asset, 1);

    *asset = (Asset){.name = name, .content = g_bytes_ref(content), .blob_folder = work->blob_folder};
    asset->thread = g_thread_new("store", store_asset, asset);
    g_ptr_array_add(work->assets, asset);
}

static void begin_assets(Preparation *work)
{
    g_autofree char *body = json_dumps(work->config, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_AS_TYPED);
    char *text = g_strconcat(body, "\n", NULL);
    g_autoptr(GBytes) config = g_bytes_new_take(text, strlen(text));
    GHashTableIter files;
    void *name, *content;

    begin_asset(work, "config.json", config);
    g_hash_table_iter_init(&files, work->tokenizer->files);
    while (g_hash_table_iter_next(&files, &name, &content))
        begin_asset(work, name, content);
}

static bool finish_assets(Preparation *work, GError **error)
{
    for (size_t i = 0; i < work->assets->len; i++) {
        Asset *asset = work->assets->pdata[i];

        g_clear_pointer(&asset->thread, g_thread_join);
        if (asset->error) {
            g_propagate_error(error, g_steal_pointer(&asset->error));
            return false;
        }
        add_input(work, INPUT_ASSETS, asset->name, &asset->blob);
    }
    return true;
}

/* The model's own or, for a model without a folder, the one that came with its tokenizer. */
static bool store_generation_config(Preparation *work, GError **error)
{
    const char *folder = work->spec->model.from ?: work->tokenizer_source;
    g_autofree char *path = g_build_filename(folder, GENERATION_CONFIG, NULL);

    return g_str_equal(folder, TOKENIZER_BYTES) || file_size(path) < 0 || store_file(work, INPUT_ASSETS, path, error);
}

static bool store_weights(Preparation *work, GError **error)
{
    for (char **path = work->weights; path && *path; path++)
        if (!store_file(work, INPUT_WEIGHTS, *path, error))
            return false;
    return true;
}

/* Such as "12 blank, 3 no_target". */
static char *describe_dropped(const json_t *summary)
{
    GString *text = g_string_new(NULL);
    const char *reason;
    json_t *count;

    json_object_foreach (json_object_get(summary, "rows_dropped"), reason, count)
        g_string_append_printf(text, "%s%" JSON_INTEGER_FORMAT " %s", text->len ? ", " : "", json_integer_value(count),
                               reason);
    return g_string_free(text, false);
}

static bool is_notable(int64_t part, int64_t whole)
{
    return part * 100 >= whole * NOTABLE_PERCENT;
}

static bool review_rows(Preparation *work, const DataSet *set, const json_t *summary, GError **error)
{
    int64_t read = json_get_int(summary, "rows_read"), kept = json_get_int(summary, "rows_kept");
    int64_t truncated = json_get_int(summary, "rows_truncated");
    g_autofree char *dropped = describe_dropped(summary);

    if (json_get_int(summary, "rows") == 0) {
        const DataSource *first = set->sources->len ? set->sources->pdata[0] : NULL;

        return fail(error, SPIN_ERROR_INPUT,
                    "%s: no rows are left of %s%s (%" PRId64 " read%s%s); a row needs text of at least two tokens",
                    set->key, first ? first->path : "an empty list",
                    set->sources->len > 1 ? " and the other files" : "", read, *dropped ? ": " : "", dropped);
    }
    if (is_notable(read - kept, read))
        g_ptr_array_add(work->result->notes, g_strdup_printf("%s: %" PRId64 " of %" PRId64 " rows are dropped (%s)",
                                                             set->key, read - kept, read, dropped));
    if (is_notable(truncated, kept))
        g_ptr_array_add(work->result->notes,
                        g_strdup_printf("%s: %" PRId64 " of %" PRId64 " rows are cut at %d tokens; data.packing or a "
                                        "higher data.max_length keeps more of their text",
                                        set->key, truncated, kept, work->settings.max_length));
    return true;
}

static bool store_data_set(Preparation *work, const DataSet *set, GError **error)
{
    Prepared *result = work->result;
    g_autoptr(json_t) stored =
        corpus_store(set->sources, &work->settings, &work->tokenizer->checksum, work->blob_folder, error);
    json_t *summary = json_object_get(stored, "summary");

    if (!stored || !review_rows(work, set, summary, error))
        return false;
    json_object_set(result->inputs, set->input, json_object_get(stored, "file"));
    work->longest_row = MAX(work->longest_row, json_get_int(summary, "longest_row"));
    if (g_str_equal(set->input, INPUT_TRAIN)) {
        result->rows = json_get_int(summary, "rows");
        json_object_update_existing(result->data, summary);
    }
    return true;
}

static bool store_data(Preparation *work, GError **error)
{
    for (size_t i = 0; i < work->data_sets->len; i++)
        if (!store_data_set(work, work->data_sets->pdata[i], error))
            return false;
    return true;
}

static Prepared *prepared_new(void)
{
    Prepared *prepared = g_new0(Prepared, 1);

    prepared->inputs = json_object();
    prepared->data = json_pack("{s:i, s:i, s:{}, s:i, s:i}", "rows_read", 0, "rows_kept", 0, "rows_dropped",
                               "rows_truncated", 0, "tokens", 0);
    prepared->notes = g_ptr_array_new_with_free_func(g_free);
    return prepared;
}

Prepared *train_prepare(const TrainSpec *spec, const char *blob_folder, GError **error)
{
    g_auto(Preparation) work = {
        .spec = spec,
        .blob_folder = blob_folder,
        .result = prepared_new(),
        .data_sets = g_ptr_array_new_with_free_func(data_set_free),
        .assets = g_ptr_array_new_with_free_func(asset_free),
    };

    if (!resolve_model(&work, error) || !find_weights(&work, error) || !choose_settings(&work, error) ||
        !find_data(&work, error) || !make_folder(blob_folder, error))
        return NULL;
    begin_assets(&work);
    if (!store_data(&work, error) || !finish_assets(&work, error) || !store_generation_config(&work, error) ||
        !store_weights(&work, error))
        return NULL;
    work.result->parameters = model_parameters(work.config);
    work.result->memory_per_rank_bytes = model_memory_estimate(work.config, &spec->args, work.longest_row);
    return g_steal_pointer(&work.result);
}

void prepared_free(Prepared *prepared)
{
    if (!prepared)
        return;
    json_decref(prepared->inputs);
    json_decref(prepared->data);
    g_ptr_array_unref(prepared->notes);
    g_free(prepared);
}
