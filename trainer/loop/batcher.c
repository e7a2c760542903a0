#include "trainer/loop/batcher.h"

#include "trainer/model/config.h"
#include "trainer/model/model.h"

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

struct Batcher {
    Device *device;
    const Objective *objective;
    BatchExtent capacity;
    bool pads;
    int sides; /* An objective without answers has one. */
    int32_t decoder_start, first_position;
    int32_t *on_host, *on_device; /* all the arrays, which travel as one */
    Batch batch;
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
    return (train && row_file_kind(train) == ROWS_MASKED) ||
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

    return (RowRoom){{longest, answers}, {usual, MIN(usual, answers), !train || row_file_kind(train) == ROWS_MASKED}};
}

BatchExtent batch_capacity(const TrainArgs *args, RowRoom room)
{
    int64_t rows = args->do_train ? args->per_device_train_batch_size : args->per_device_eval_batch_size;

    return (BatchExtent){batch_padded_tokens(MAX(rows * room.usual.rows, room.longest.rows)),
                         batch_padded_tokens(MAX(rows * room.usual.answers, room.longest.answers)), room.usual.gathers};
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

static size_t arrays_bytes(const Batcher *batcher)
{
    return array_offset(batcher, batcher->sides, 0) * sizeof(int32_t);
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
    return g_memdup2(&batcher, sizeof batcher);
}

void batcher_free(Batcher *batcher)
{
    batcher->device->release(batcher->device, batcher->on_device, arrays_bytes(batcher));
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
    const Objective *objective;
    const RowFile *file;
    Selection rows; /* Those that it has not begun. */
    Row rest, example;
    BatchExtent extent;
} Examples;

static bool next_example(Examples *it)
{
    while (it->rest.length > 0 || it->rows.count > 0) {
        if (it->rest.length == 0) {
            it->rest = row_file_row(it->file, selection_row(it->rows, 0));
            it->rows.first++;
            it->rows.count--;
        }
        it->example = row_take_example(&it->rest);
        it->extent = it->objective->row_extent(it->example);
        if (it->extent.rows > 0)
            return true;
    }
    return false;
}

static int64_t count_examples(const Batcher *batcher, const RowFile *file, Selection rows)
{
    int64_t count = 0;

    for (Examples it = {batcher->objective, file, rows}; next_example(&it);)
        count++;
    return count;
}

static int64_t with_padding(const Batcher *batcher, int64_t tokens)
{
    return batcher->pads ? batch_padded_tokens(tokens) : tokens;
}

static void lay_out(Batcher *batcher, Side side, const RowFile *file, Selection rows, Rows *layout)
{
    int32_t *starts = on_host(batcher, side, STARTS);
    const Objective *objective = batcher->objective;
    int index = 0;

    for (Examples it = {objective, file, rows}; next_example(&it); index++) {
        AnswerContext context = {on_host(batcher, SIDE_ROWS, STARTS)[index], batcher->decoder_start};
        int length = (int)(side == SIDE_ROWS ? it.extent.rows : it.extent.answers);

        for (int i = 0; i < length; i++)
            put_token(batcher, side, starts[index] + i,
                      side == SIDE_ROWS ? objective->row_token(it.example, i)
                                        : objective->answer_token(it.example, i, context),
                      index, i);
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

static int rows_that_fit(const Batcher *batcher, const RowFile *file, Selection rows, int64_t max_rows)
{
    BatchExtent total = {0};
    int count = 0;

    for (; count < MIN(max_rows, rows.count); count++) {
        for (Examples it = {batcher->objective, file, {rows.order, rows.first + count, 1}}; next_example(&it);) {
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
    bool gathers = batcher->capacity.gathers && row_file_kind(file) == ROWS_MASKED;

    for (int side = 0; side < MIN(batcher->sides, N_SIDES); side++) {
        layouts[side]->first = first;
        lay_out(batcher, side, file, (Selection){rows->order, rows->first, count}, layouts[side]);
    }
    number_positions(batcher->first_position, on_host(batcher, SIDE_ROWS, IDS), on_host(batcher, SIDE_ROWS, POSITIONS),
                     batcher->batch.rows.tokens, on_host(batcher, SIDE_ROWS, POSITION_IDS));
    batcher->batch.scored_places = gathers ? on_device(batcher, SIDE_ROWS, SCORED_PLACES) : NULL;
    batcher->batch.n_scored = gathers ? gather_targets(batcher) : 0;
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
