#include "trainer/loop/batcher.h"

#include "trainer/model/config.h"
#include "trainer/model/model.h"
#include "trainer/ops/pairs.h"

/* The arrays of a side. No row is empty, so STARTS needs only one element more than the others. */
typedef enum {
    IDS,
    TARGETS,
    TYPES,
    ROW_OF,
    POSITIONS,
    POSITION_IDS,
    SCORED_PLACES,
    STARTS,
    N_ARRAYS,
} Array;

/* A batch's rows, or their answers. */
typedef enum {
    SIDE_ROWS,
    SIDE_ANSWERS,
    N_SIDES,
} Side;

/* The arrays of Pairs, which lie after those of the sides. */
typedef enum {
    KEY_STARTS,
    OWN_KEYS,
    SHARED_KEYS,
    SCORED_STARTS,
    REFERENCE,
    KEY_TOKENS,
    N_PAIR_ARRAYS = KEY_TOKENS + 2, /* The last is twice as long as the others. */
} PairArray;

struct Batcher {
    Device *device;
    const Objective *objective;
    BatchExtent capacity;
    bool pads;
    int sides; /* An objective without answers has one. */
    int32_t decoder_start, first_position;
    int32_t *on_host, *on_device; /* all the arrays, which travel as one */
    Batch batch;
    Pairs pairs;
    const float *reference; /* or NULL */

    Pooling pooling;
    ValueTargets value_targets;
    int32_t n_values;                         /* for each row; 0 unless a classifier's targets are numbers */
    float *values_on_host, *values_on_device; /* Only those in use travel. */
};

int64_t batch_padded_tokens(int64_t tokens)
{
    int64_t power_of_two = INT64_C(1) << (g_bit_storage(tokens) - 1);

    return round_up(tokens, MAX(16, power_of_two / 16));
}

/* Few batches are half as large again as the average one. */
int64_t batch_usual_row(const RowFile *train, int64_t longest_row)
{
    int64_t total = 0, rows = train ? row_file_count(train) : 0;

    for (int64_t i = 0; i < rows; i++)
        total += MIN(row_extent(row_file_kind(train), row_file_row(train, i)), longest_row);
    return MIN(rows ? (total / rows + 1) * 3 / 2 : FIRST_DEFAULT_MAX_LENGTH, longest_row);
}

bool batch_may_split(const DataSpec *data, const RowFile *train, int64_t longest_row)
{
    return (train && (row_file_kind(train) == ROWS_MASKED || row_file_kind(train) == ROWS_PAIRED)) ||
           (data->max_length == UNSET && longest_row > FIRST_DEFAULT_MAX_LENGTH);
}

/* Sides of one size share the tape's buffers, so answers get a size of their own only if it is much smaller. */
RowRoom batch_row_room(const TrainSpec *spec, const RowFile *train, int64_t longest_row)
{
    int64_t longest = MAX(longest_row, 1), target = spec->data.max_target_length;
    int64_t usual = batch_may_split(&spec->data, train, longest) ? batch_usual_row(train, longest) : longest;
    bool has_short_answers =
        objective_of(spec)->model_kind->is_encoder_decoder && target != UNSET && 2 * target <= longest;
    int64_t answers = has_short_answers ? target : longest;
    bool has_pairs = (train ? row_file_kind(train) : objective_of(spec)->row_kind(&spec->data)) == ROWS_PAIRED;
    bool gathers = !train || row_file_kind(train) == ROWS_MASKED || has_pairs;

    return (RowRoom){{longest, answers}, {usual, MIN(usual, answers), gathers, has_pairs}};
}

RowRoom batch_room_for_model(RowRoom room, const Model *model)
{
    room.usual.longest_short_text = model->longest_short_text;
    if (room.usual.has_pairs && model->longest_short_text && room.longest.rows > model->longest_short_text)
        room.longest.rows = room.longest.answers = 2 * room.longest.rows;
    return room;
}

BatchExtent batch_capacity(const TrainArgs *args, RowRoom room)
{
    int64_t rows = args->do_train ? args->per_device_train_batch_size : args->per_device_eval_batch_size;

    return (BatchExtent){batch_padded_tokens(MAX(rows * room.usual.rows, room.longest.rows)),
                         batch_padded_tokens(MAX(rows * room.usual.answers, room.longest.answers)), room.usual.gathers,
                         room.usual.has_pairs, room.usual.longest_short_text};
}

bool batch_is_accumulated(const TrainArgs *args, RowRoom room, int64_t global_batch_size, int world_size)
{
    int64_t rows = args->per_device_train_batch_size;

    return global_batch_size > rows * world_size || (rows > 1 && room.usual.rows < room.longest.rows);
}

static int64_t array_offset(const Batcher *batcher, int side, Array array)
{
    return (side * N_ARRAYS + array) * (batcher->capacity.rows + 1);
}

static int64_t pair_array_offset(const Batcher *batcher, PairArray array)
{
    return array_offset(batcher, batcher->sides, 0) + array * (batcher->capacity.rows + 1);
}

static size_t arrays_bytes(const Batcher *batcher)
{
    return pair_array_offset(batcher, batcher->capacity.has_pairs ? N_PAIR_ARRAYS : 0) * sizeof(int32_t);
}

static int32_t *on_host(const Batcher *batcher, Side side, Array array)
{
    return batcher->on_host + array_offset(batcher, side, array);
}

static const int32_t *on_device(const Batcher *batcher, Side side, Array array)
{
    return batcher->on_device + array_offset(batcher, side, array);
}

static Rows layout_of(const Batcher *batcher, Side side, int64_t longest)
{
    return (Rows){.longest = (int)longest,
                  .starts = on_device(batcher, side, STARTS),
                  .row_of = on_device(batcher, side, ROW_OF),
                  .positions = on_device(batcher, side, POSITIONS)};
}

static size_t values_bytes(const Batcher *batcher, int64_t rows)
{
    return rows * batcher->n_values * sizeof(float);
}

static bool add_classifier(Batcher *batcher, const json_t *config, GError **error)
{
    ProblemType problem = model_problem_type(config);
    Device *device = batcher->device;

    batcher->pooling = pooling_of(model_family(config)->kind, config);
    if (problem == PROBLEM_SINGLE_LABEL)
        return true;
    batcher->n_values = (int32_t)model_label_count(config);
    batcher->values_on_host = g_malloc(values_bytes(batcher, batcher->capacity.answers));
    batcher->values_on_device = device->allocate(device, values_bytes(batcher, batcher->capacity.answers), error);
    batcher->value_targets = (ValueTargets){batcher->capacity.has_pairs     ? LOSS_PAIRWISE
                                            : problem == PROBLEM_REGRESSION ? LOSS_SQUARED_ERROR
                                                                            : LOSS_BINARY_CROSS_ENTROPY,
                                            batcher->values_on_device};
    batcher->batch.value_targets = &batcher->value_targets;
    return batcher->values_on_device != NULL;
}

Batcher *batcher_new(Device *device, const Objective *objective, const json_t *config, BatchExtent capacity,
                     BatchExtent longest, bool pads, GError **error)
{
    bool has_decoder = objective->model_kind->is_encoder_decoder;
    Batcher batcher = {device,
                       objective,
                       capacity,
                       pads,
                       objective->answer_token ? N_SIDES : 1,
                       has_decoder ? model_decoder_start(config) : 0,
                       model_first_position(config)};
    Batch *batch = &batcher.batch;

    batcher.on_device = device->allocate(device, arrays_bytes(&batcher), error);
    if (!batcher.on_device)
        return NULL;
    batcher.on_host = g_malloc0(arrays_bytes(&batcher));
    batch->rows = layout_of(&batcher, SIDE_ROWS, longest.rows);
    batch->ids = on_device(&batcher, SIDE_ROWS, IDS);
    batch->types = on_device(&batcher, SIDE_ROWS, TYPES);
    batch->position_ids = on_device(&batcher, SIDE_ROWS, POSITION_IDS);
    batch->targets = on_device(&batcher, batcher.sides - 1, TARGETS);
    batch->host_targets = on_host(&batcher, batcher.sides - 1, TARGETS);
    if (batcher.sides == N_SIDES) {
        batch->answer_rows = layout_of(&batcher, SIDE_ANSWERS, has_decoder ? longest.answers : 1);
        batch->answer_ids = on_device(&batcher, SIDE_ANSWERS, IDS);
    }

    g_autoptr(Batcher) made = g_memdup2(&batcher, sizeof batcher);

    return !objective->has_labels || add_classifier(made, config, error) ? g_steal_pointer(&made) : NULL;
}

void batcher_free(Batcher *batcher)
{
    batcher->device->release(batcher->device, batcher->on_device, arrays_bytes(batcher));
    if (batcher->values_on_device)
        batcher->device->release(batcher->device, batcher->values_on_device,
                                 values_bytes(batcher, batcher->capacity.answers));
    g_free(batcher->values_on_host);
    g_free(batcher->on_host);
    g_free(batcher);
}

static void put_token(Batcher *batcher, Side side, int64_t at, BatchToken token, int index, int position)
{
    on_host(batcher, side, IDS)[at] = token.id;
    on_host(batcher, side, TARGETS)[at] = token.target;
    on_host(batcher, side, TYPES)[at] = token.type;
    on_host(batcher, side, ROW_OF)[at] = index;
    on_host(batcher, side, POSITIONS)[at] = position;
}

/* Goes through the examples of some rows, but for those that give the model no tokens. */
typedef struct {
    const Batcher *batcher;
    const RowFile *file;
    Selection rows; /* Those that it has not begun. */
    Row rest, example;
    BatchExtent extent;
    int shared; /* The second of a pair leaves so many of its first tokens to the first. `extent` is without them. */
} Examples;

/* Of the second example of a pair, while `example` is the first. */
static int count_shared(const Examples *it)
{
    int limit = it->batcher->capacity.longest_short_text;

    return limit && (it->example.length > limit) != (it->rest.length > limit) ? 0 : it->rest.split - 1;
}

static bool next_example(Examples *it)
{
    while (it->rest.length > 0 || it->rows.count > 0) {
        it->shared = it->rest.length > 0 && row_file_kind(it->file) == ROWS_PAIRED ? count_shared(it) : 0;
        if (it->rest.length == 0) {
            it->rest = row_file_row(it->file, selection_row(it->rows, 0));
            it->rows.first++;
            it->rows.count--;
        }
        it->example = row_take_example(&it->rest);
        it->extent = it->batcher->objective->row_extent(it->example);
        it->extent.rows -= it->shared;
        if (it->extent.rows > 0)
            return true;
    }
    return false;
}

static int64_t count_examples(const Batcher *batcher, const RowFile *file, Selection rows)
{
    int64_t count = 0;

    for (Examples it = {batcher, file, rows}; next_example(&it);)
        count++;
    return count;
}

static int64_t with_padding(const Batcher *batcher, int64_t tokens)
{
    return batcher->pads ? batch_padded_tokens(tokens) : tokens;
}

/* The tokens that the second example of a pair shares lie in the row before it. */
static int32_t pooled_place(const Examples *it, int index)
{
    const int32_t *starts = on_host(it->batcher, SIDE_ROWS, STARTS);
    int32_t position = pooled_position(it->batcher->pooling, it->example.ids, it->example.length);

    return position + (position < it->shared ? starts[index - 1] : starts[index] - it->shared);
}

static void lay_out(Batcher *batcher, Side side, const RowFile *file, Selection rows, Rows *layout)
{
    int32_t *starts = on_host(batcher, side, STARTS);
    const Objective *objective = batcher->objective;
    int index = 0;

    for (Examples it = {batcher, file, rows}; next_example(&it); index++) {
        AnswerContext context = {pooled_place(&it, index), batcher->decoder_start};
        int first = side == SIDE_ROWS ? it.shared : 0;
        int length = (int)(side == SIDE_ROWS ? it.extent.rows : it.extent.answers);

        for (int i = 0; i < length; i++)
            put_token(batcher, side, starts[index] + i,
                      side == SIDE_ROWS ? objective->row_token(it.example, first + i)
                                        : objective->answer_token(it.example, i, context),
                      index, first + i);
        starts[index + 1] = starts[index] + length;
    }
    layout->count = index;
    layout->tokens = with_padding(batcher, starts[index]);
    for (int64_t at = starts[index]; at < layout->tokens; at++)
        put_token(batcher, side, at, (BatchToken){.target = NO_TARGET}, 0, 0);
}

/* Moves the targets to the front, and notes where each was. Returns their number, with the padding. */
static int64_t gather_targets(Batcher *batcher)
{
    int32_t *targets = on_host(batcher, SIDE_ROWS, TARGETS), *places = on_host(batcher, SIDE_ROWS, SCORED_PLACES);
    int64_t count = 0;

    for (int32_t at = 0; at < batcher->batch.rows.tokens; at++) {
        targets[count] = targets[at];
        places[count] = at;
        count += targets[at] != NO_TARGET;
    }

    int64_t padded = with_padding(batcher, count);

    for (; count < padded; count++) {
        targets[count] = NO_TARGET;
        places[count] = 0;
    }
    return padded;
}

/* Notes which tokens are the keys of each row: those that it shares with the row before it, and then its own. */
static void lay_out_keys(Batcher *batcher)
{
    const Rows *rows = &batcher->batch.rows;
    const int32_t *starts = on_host(batcher, SIDE_ROWS, STARTS), *positions = on_host(batcher, SIDE_ROWS, POSITIONS);
    int32_t *key_starts = batcher->on_host + pair_array_offset(batcher, KEY_STARTS);
    int32_t *key_tokens = batcher->on_host + pair_array_offset(batcher, KEY_TOKENS);
    int32_t *own = batcher->on_host + pair_array_offset(batcher, OWN_KEYS);
    int32_t *shared = batcher->on_host + pair_array_offset(batcher, SHARED_KEYS);

    for (int row = 0; row < rows->count; row++)
        key_starts[row + 1] = key_starts[row] + positions[starts[row + 1] - 1] + 1;

    int32_t padding = key_starts[rows->count], key = 0;

    for (int64_t token = 0; token < rows->tokens; token++)
        own[token] = shared[token] = padding;
    for (int row = 0; row < rows->count; row++) {
        for (int32_t i = 0; i < positions[starts[row]]; i++, key++) {
            key_tokens[key] = starts[row - 1] + i;
            shared[key_tokens[key]] = key;
        }
        for (int32_t token = starts[row]; token < starts[row + 1]; token++, key++) {
            key_tokens[key] = token;
            own[token] = key;
        }
    }
    key_tokens[padding] = 0;
    batcher->pairs.key_rows = (Rows){rows->count, rows->longest, padding + 1, rows->first,
                                     batcher->on_device + pair_array_offset(batcher, KEY_STARTS)};
}

static void lay_out_pairs(Batcher *batcher, const RowFile *file, Selection rows)
{
    int32_t *scored_starts = batcher->on_host + pair_array_offset(batcher, SCORED_STARTS);
    int32_t *reference = batcher->on_host + pair_array_offset(batcher, REFERENCE);
    Pairs *pairs = &batcher->pairs;
    int index = 0;

    lay_out_keys(batcher);
    for (Examples it = {batcher, file, rows}; next_example(&it); index++)
        scored_starts[index + 1] = scored_starts[index] + it.example.length - it.example.split;
    for (int64_t i = 0; batcher->reference && i < rows.count; i++)
        memcpy(reference + 2 * i, batcher->reference + 2 * selection_row(rows, i), 2 * sizeof(float));
    pairs->key_tokens = batcher->on_device + pair_array_offset(batcher, KEY_TOKENS);
    pairs->own_keys = batcher->on_device + pair_array_offset(batcher, OWN_KEYS);
    pairs->shared_keys = batcher->on_device + pair_array_offset(batcher, SHARED_KEYS);
    pairs->scored_starts = batcher->on_device + pair_array_offset(batcher, SCORED_STARTS);
    pairs->n_scored = scored_starts[index];
    pairs->reference = (const float *)(batcher->on_device + pair_array_offset(batcher, REFERENCE));
    batcher->batch.pairs = pairs;
}

void batcher_use_reference(Batcher *batcher, const float *logps)
{
    batcher->reference = logps;
}

static void upload_values(Batcher *batcher, const RowFile *file, Selection rows)
{
    for (int64_t i = 0; i < rows.count; i++)
        row_spread_values(row_file_row(file, selection_row(rows, i)), batcher->values_on_host + i * batcher->n_values,
                          batcher->n_values);
    batcher->device->upload(batcher->device, batcher->values_on_device, batcher->values_on_host,
                            values_bytes(batcher, rows.count));
}

static int rows_that_fit(const Batcher *batcher, const RowFile *file, Selection rows, int64_t max_rows)
{
    BatchExtent total = {0};
    int count = 0;

    for (; count < MIN(max_rows, rows.count); count++) {
        for (Examples it = {batcher, file, {rows.order, rows.first + count, 1}}; next_example(&it);) {
            total.rows += it.extent.rows;
            total.answers += it.extent.answers;
        }
        if (total.rows > batcher->capacity.rows || total.answers > batcher->capacity.answers)
            break;
    }
    g_assert(count > 0);
    return count;
}

int64_t batcher_count(const Batcher *batcher, const RowFile *file, Selection rows, int64_t max_rows)
{
    int64_t batches = 0;

    for (; rows.count > 0; batches++) {
        int count = rows_that_fit(batcher, file, rows, max_rows);

        rows.first += count;
        rows.count -= count;
    }
    return batches;
}

const Batch *batcher_take(Batcher *batcher, const RowFile *file, Selection *rows, int64_t max_rows, int64_t batch_start)
{
    Rows *layouts[N_SIDES] = {&batcher->batch.rows, &batcher->batch.answer_rows};
    int count = rows_that_fit(batcher, file, *rows, max_rows);
    int64_t first = count_examples(batcher, file, (Selection){rows->order, batch_start, rows->first - batch_start});
    bool has_pairs = batcher->capacity.has_pairs;
    bool gathers =
        batcher->capacity.gathers && batcher->sides == 1 && (row_file_kind(file) == ROWS_MASKED || has_pairs);

    for (int side = 0; side < MIN(batcher->sides, N_SIDES); side++) {
        layouts[side]->first = first;
        lay_out(batcher, side, file, (Selection){rows->order, rows->first, count}, layouts[side]);
    }
    number_positions(batcher->first_position, on_host(batcher, SIDE_ROWS, IDS), on_host(batcher, SIDE_ROWS, POSITIONS),
                     batcher->batch.rows.tokens, on_host(batcher, SIDE_ROWS, POSITION_IDS));
    batcher->batch.scored_places = gathers ? on_device(batcher, SIDE_ROWS, SCORED_PLACES) : NULL;
    batcher->batch.n_scored = gathers ? gather_targets(batcher) : 0;
    if (has_pairs)
        lay_out_pairs(batcher, file, (Selection){rows->order, rows->first, count});
    if (row_file_kind(file) == ROWS_VALUED)
        upload_values(batcher, file, (Selection){rows->order, rows->first, count});
    batcher->device->upload(batcher->device, batcher->on_device, batcher->on_host, arrays_bytes(batcher));
    rows->first += count;
    rows->count -= count;
    return &batcher->batch;
}

BatchSize selection_size(Selection selection, const RowFile *file)
{
    BatchSize amount = {0};

    for (int64_t i = 0; i < selection.count; i++) {
        Row row = row_file_row(file, selection_row(selection, i));

        amount.tokens += row.length;
        amount.targets += row_targets(row_file_kind(file), row);
    }
    return amount;
}
