#include "trainer/tokenizer/pre_tokenizer.h"

#include "trainer/tokenizer/characters.h"
#include "trainer/tokenizer/common/byte_level.h"
#include "trainer/tokenizer/common/marks.h"
#include "trainer/tokenizer/metaspace.h"
#include "trainer/tokenizer/split_pattern.h"

#define ROLE "pre_tokenizer"

enum {
    MAX_STEPS = 16
};

typedef struct Step Step;

struct Step {
    /* Spaces are written as `space`, which may also be put first. */
    gunichar space;
    char space_bytes[8];
    Prefix prefix;

    /* Takes the first word off a text that is not empty. NULL if the step does not split. */
    Text (*take_word)(const Step *step, Text *text);
    Cut (*cut)(const Step *step, Seam seam);
    int max_digits; /* in a word */

    SplitPattern *pattern; /* It does the work of the two functions, unless it is NULL. */
};

struct PreTokenizer {
    Step steps[MAX_STEPS];
    int count;
    bool has_normalizer, is_byte_level;
};

/* Where words end. */

static Text take_up_to(Text *text, const char *end)
{
    Text word = {text->begin, end};

    text->begin = end;
    return word;
}

static Text take_gpt2_word(const Step *step, Text *text)
{
    return take_up_to(text, byte_level_word_end(*text));
}

static Text take_llama3_word(const Step *step, Text *text)
{
    return take_up_to(text, llama3_word_end(*text, step->max_digits));
}

static Text take_digits_or_rest(const Step *step, Text *text)
{
    bool is_number = is_numeric(g_utf8_get_char(text->begin));
    const char *end = g_utf8_next_char(text->begin);

    while (!(is_number && step->max_digits == 1) && end < text->end && is_numeric(g_utf8_get_char(end)) == is_number)
        end = g_utf8_next_char(end);
    return take_up_to(text, end);
}

static Text take_up_to_space(const Step *step, Text *text)
{
    const char *end = g_utf8_next_char(text->begin);

    while (end < text->end && g_utf8_get_char(end) != step->space)
        end = g_utf8_next_char(end);
    return take_up_to(text, end);
}

/* The word is empty if only white space was left. */
static Text take_between_spaces(const Step *step, Text *text)
{
    while (text->begin < text->end && is_white_space(g_utf8_get_char(text->begin)))
        text->begin = g_utf8_next_char(text->begin);

    const char *end = text->begin;

    while (end < text->end && !is_white_space(g_utf8_get_char(end)))
        end = g_utf8_next_char(end);
    return take_up_to(text, end);
}

static Text take_sign_or_rest(const Step *step, Text *text)
{
    bool is_sign = bert_is_punctuation(g_utf8_get_char(text->begin));
    const char *end = g_utf8_next_char(text->begin);

    while (!is_sign && end < text->end && !bert_is_punctuation(g_utf8_get_char(end)))
        end = g_utf8_next_char(end);
    return take_up_to(text, end);
}

static Cut cut_at_white_space(const Step *step, Seam seam)
{
    return is_white_space(seam.after) ? CUT_BETWEEN_WORDS : CUT_UNSAFE;
}

/* Signs keep the line ends that follow them. */
static Cut cut_llama3_words(const Step *step, Seam seam)
{
    return seam.after == ' ' || g_unichar_isalnum(seam.before) ? cut_at_white_space(step, seam) : CUT_UNSAFE;
}

static Cut cut_away_from_digits(const Step *step, Seam seam)
{
    return is_numeric(seam.before) || is_numeric(seam.after) ? CUT_UNSAFE : CUT_INSIDE_WORD;
}

static Cut cut_at_space(const Step *step, Seam seam)
{
    return seam.after == step->space ? CUT_BETWEEN_WORDS : CUT_UNSAFE;
}

Cut pre_tokenizer_cut(const PreTokenizer *pre_tokenizer, Seam *seam)
{
    Cut cut = CUT_INSIDE_WORD;
    bool has_passed_pattern = false;

    for (int i = 0; i < pre_tokenizer->count && cut == CUT_INSIDE_WORD; i++) {
        const Step *step = &pre_tokenizer->steps[i];

        /* What follows a cut does not tell whether a pattern began a word there, which would get the prefix. */
        if (step->space && step->prefix != PREFIX_NEVER && has_passed_pattern)
            return CUT_UNSAFE;
        has_passed_pattern |= step->pattern != NULL;
        if (step->space && seam->after == ' ')
            seam->after = step->space;
        if (step->pattern)
            cut = split_pattern_cut(step->pattern, *seam);
        else if (step->take_word)
            cut = step->cut ? step->cut(step, *seam) : CUT_UNSAFE;
    }
    return cut;
}

/* Reading. */

static bool add(PreTokenizer *pre_tokenizer, Step step, GError **error)
{
    if (pre_tokenizer->is_byte_level)
        return fail(error, SPIN_ERROR_INPUT, ROLE ": a step after ByteLevel is not supported");
    if (pre_tokenizer->count == MAX_STEPS)
        return fail(error, SPIN_ERROR_INPUT, ROLE ": there are more than %d steps", MAX_STEPS);
    g_unichar_to_utf8(step.space, step.space_bytes);
    pre_tokenizer->steps[pre_tokenizer->count++] = step;
    return true;
}

static bool read_byte_level(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    Step step = {' ', .prefix = json_get_bool(written, "add_prefix_space") ? PREFIX_ALWAYS : PREFIX_NEVER,
                 .take_word = json_is_false(json_object_get(written, "use_regex")) ? NULL : take_gpt2_word,
                 .cut = cut_at_white_space};

    pre_tokenizer->is_byte_level = add(pre_tokenizer, step, error);
    return pre_tokenizer->is_byte_level;
}

static bool read_digits(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    Step step = {.take_word = take_digits_or_rest,
                 .cut = cut_away_from_digits,
                 .max_digits = json_get_bool(written, "individual_digits") ? 1 : G_MAXINT};

    return add(pre_tokenizer, step, error);
}

/* The best-known patterns have faster code of their own. Their matches leave no gaps, so two behaviors are alike. */
static bool read_split(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    static const struct {
        const char *regex;
        Step step;
    } known[] = {
        {GPT2_REGEX, {.take_word = take_gpt2_word, .cut = cut_at_white_space}},
        {LLAMA3_REGEX("{1,3}"), {.take_word = take_llama3_word, .cut = cut_llama3_words, .max_digits = 3}},
        {LLAMA3_REGEX(""), {.take_word = take_llama3_word, .cut = cut_llama3_words, .max_digits = 1}},
    };
    const json_t *pattern = json_object_get(written, "pattern");
    const char *regex = json_get_string(pattern, "Regex"), *behavior = json_get_string(written, "behavior");
    bool keeps_each_match = g_strcmp0(behavior, "Isolated") == 0 ||
                            (g_strcmp0(behavior, "Removed") == 0 && json_get_bool(written, "invert"));

    for (size_t i = 0; keeps_each_match && i < G_N_ELEMENTS(known); i++)
        if (g_strcmp0(regex, known[i].regex) == 0)
            return add(pre_tokenizer, known[i].step, error);
    return add(pre_tokenizer, (Step){0}, error) &&
           (pre_tokenizer->steps[pre_tokenizer->count - 1].pattern = split_pattern_new(written, error));
}

static bool read_whitespace_split(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    return add(pre_tokenizer, (Step){.take_word = take_between_spaces, .cut = cut_at_white_space}, error);
}

static bool read_bert(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    return read_whitespace_split(pre_tokenizer, written, error) &&
           add(pre_tokenizer, (Step){.take_word = take_sign_or_rest}, error);
}

static bool read_metaspace(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    Metaspace read;

    if (!metaspace_read(written, ROLE, &read, error))
        return false;

    Step step = {g_utf8_get_char(read.space), .prefix = read.prefix, .cut = cut_at_space,
                 .take_word = json_is_false(json_object_get(written, "split")) ? NULL : take_up_to_space};

    /* The library asks where a word began before it was normalized, which is not kept here. */
    if (step.prefix == PREFIX_FIRST && (pre_tokenizer->has_normalizer || pre_tokenizer->count > 0))
        return fail(error, SPIN_ERROR_INPUT,
                    ROLE " \"Metaspace\": the prepend_scheme \"first\" is not supported after a normalizer or a step");
    return add(pre_tokenizer, step, error);
}

static bool read_steps(PreTokenizer *pre_tokenizer, const json_t *written, GError **error);

static bool read_sequence(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    json_t *part;
    size_t index;

    json_array_foreach (json_object_get(written, "pretokenizers"), index, part)
        if (!read_steps(pre_tokenizer, part, error))
            return false;
    return true;
}

static const struct {
    const char *type;
    const char *options[7];
    bool (*read)(PreTokenizer *pre_tokenizer, const json_t *written, GError **error);
} kinds[] = {
    {"ByteLevel", {"type", "add_prefix_space", "trim_offsets", "use_regex"}, read_byte_level},
    {"Digits", {"type", "individual_digits"}, read_digits},
    {"Split", {"type", "pattern", "behavior", "invert"}, read_split},
    {"Metaspace", {METASPACE_OPTIONS}, read_metaspace},
    {"WhitespaceSplit", {"type"}, read_whitespace_split},
    {"BertPreTokenizer", {"type"}, read_bert},
    {"Sequence", {"type", "pretokenizers"}, read_sequence},
};

static bool read_steps(PreTokenizer *pre_tokenizer, const json_t *written, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (component_is(written, kinds[i].type))
            return component_check_options(written, ROLE, kinds[i].options, NULL, error) &&
                   kinds[i].read(pre_tokenizer, written, error);
    return !written || json_is_null(written) ||
           component_refuse(written, ROLE,
                            "ByteLevel, Digits, Split, Metaspace, WhitespaceSplit, BertPreTokenizer, Sequence", error);
}

PreTokenizer *pre_tokenizer_new(const json_t *written, bool has_normalizer, GError **error)
{
    PreTokenizer *pre_tokenizer = NEW(PreTokenizer, .has_normalizer = has_normalizer);

    if (!read_steps(pre_tokenizer, written, error))
        g_clear_pointer(&pre_tokenizer, pre_tokenizer_free);
    return pre_tokenizer;
}

void pre_tokenizer_free(PreTokenizer *pre_tokenizer)
{
    for (int i = 0; pre_tokenizer && i < pre_tokenizer->count; i++)
        g_clear_pointer(&pre_tokenizer->steps[i].pattern, split_pattern_free);
    g_free(pre_tokenizer);
}

bool pre_tokenizer_is_byte_level(const PreTokenizer *pre_tokenizer)
{
    return pre_tokenizer->is_byte_level;
}

/* Splitting. */

struct Splitter {
    const PreTokenizer *pre_tokenizer;
    WordVisitor visit;
    void *data;
    GString *respelt[MAX_STEPS], *respelt_marks[MAX_STEPS];
    SplitScanner *scanners[MAX_STEPS];
    GError *fault;
};

Splitter *splitter_new(const PreTokenizer *pre_tokenizer, WordVisitor visit, void *data)
{
    Splitter splitter = {pre_tokenizer, visit, data};

    for (int i = 0; i < pre_tokenizer->count; i++) {
        splitter.respelt[i] = g_string_new(NULL);
        splitter.respelt_marks[i] = g_string_new(NULL);
        if (pre_tokenizer->steps[i].pattern)
            splitter.scanners[i] = split_scanner_new(pre_tokenizer->steps[i].pattern);
    }
    return g_memdup2(&splitter, sizeof splitter);
}

void splitter_free(Splitter *splitter)
{
    for (int i = 0; i < splitter->pre_tokenizer->count; i++) {
        g_string_free(splitter->respelt[i], true);
        g_string_free(splitter->respelt_marks[i], true);
        g_clear_pointer(&splitter->scanners[i], split_scanner_free);
    }
    g_clear_error(&splitter->fault);
    g_free(splitter);
}

static Text respell_spaces(const Step *step, Text text, Start start, GString *result)
{
    bool wants_prefix =
        step->prefix == PREFIX_FIRST ? start == START_OF_TEXT : step->prefix == PREFIX_ALWAYS && start != START_AT_CUT;
    bool adds_prefix = wants_prefix && *text.begin != ' ' && g_utf8_get_char(text.begin) != step->space;

    if (!adds_prefix && step->space == ' ')
        return text;
    g_string_assign(result, adds_prefix ? step->space_bytes : "");
    for (const char *space; (space = memchr(text.begin, ' ', text_bytes(text))); text.begin = space + 1)
        g_string_append(append_text(result, (Text){text.begin, space}), step->space_bytes);
    return text_in(append_text(result, text));
}

/* A space that was put first has the mark of the first character. */
static const char *respell_marks(const Step *step, Text text, const char *marks, Text respelt, GString *result)
{
    size_t space_bytes = strlen(step->space_bytes), bytes = text_bytes(respelt);
    char *end = g_string_set_size(result, bytes)->str + bytes;

    for (size_t i = text_bytes(text); i-- > 0;)
        for (size_t copies = text.begin[i] == ' ' ? space_bytes : 1; copies > 0; copies--)
            *--end = marks[i];
    return memset(result->str, *marks, end - result->str);
}

static bool split_from_step(Splitter *splitter, int index, Text text, const char *marks, Start start)
{
    if (index == splitter->pre_tokenizer->count)
        return splitter->visit(text, marks, splitter->data);

    const Step *step = &splitter->pre_tokenizer->steps[index];
    SplitScanner *scanner = splitter->scanners[index];

    if (step->space) {
        Text respelt = respell_spaces(step, text, start, splitter->respelt[index]);

        if (marks && respelt.begin != text.begin)
            marks = respell_marks(step, text, marks, respelt, splitter->respelt_marks[index]);
        text = respelt;
    }
    if (scanner)
        split_scanner_begin(scanner, text);
    else if (!step->take_word)
        return split_from_step(splitter, index + 1, text, marks, start);
    /* Any other step has made sure that a word begins at a cut. */
    if (step->cut != cut_away_from_digits)
        start = START_OF_WORD;
    for (Text rest = text; rest.begin < rest.end; start = START_OF_WORD) {
        Text word = scanner ? split_scanner_take(scanner, &rest, &splitter->fault) : step->take_word(step, &rest);

        if (word.begin < word.end &&
            !split_from_step(splitter, index + 1, word, marks_of_part(marks, text, word), start))
            return false;
    }
    return !splitter->fault;
}

void split_into_words(Splitter *splitter, Text piece, const char *marks, Start start)
{
    for (int i = 0; i < splitter->pre_tokenizer->count; i++)
        if (splitter->scanners[i])
            split_scanner_renew(splitter->scanners[i]);
    if (!splitter->fault)
        split_from_step(splitter, 0, piece, marks, start);
}

bool splitter_check(Splitter *splitter, GError **error)
{
    if (!splitter->fault)
        return true;
    g_propagate_error(error, g_steal_pointer(&splitter->fault));
    return false;
}
