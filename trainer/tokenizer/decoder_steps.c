/* A step passes on what it can as soon as it can, so a token that joins many others reaches the next step in parts. */
#include "trainer/tokenizer/decoder_steps.h"

#include "trainer/tokenizer/common/byte_level.h"
#include "trainer/tokenizer/metaspace.h"

#define ROLE "decoder"
#define REPLACEMENT_CHARACTER "\uFFFD"
#define MAX_STEPS 32

typedef struct Step Step;
struct Step {
    /* Exactly one of these two is set. */
    void (*take_token)(Step *step, GString *token);
    void (*take_part)(Step *step, Text part, bool ends_token);
    void (*finish)(Step *step); /* or NULL */

    const char *pattern, *content;
    bool drops_first, cleans_up;
    int64_t from_start, from_end;

    int64_t tokens; /* that have ended */
    int64_t strippable;
    GString *token; /* its parts so far */
    GString *held;  /* what waits for later tokens */
};

struct DecoderSteps {
    json_t *written; /* owns the steps' strings */
    int count;
    Step steps[MAX_STEPS + 1]; /* the last gathers the text */
};

static void give(Step *step, Text part, bool ends_token)
{
    if (step->take_part)
        step->take_part(step, part, ends_token);
    else if (ends_token)
        step->take_token(step, append_text(step->token, part));
    else
        append_text(step->token, part);
    if (ends_token) {
        g_string_truncate(step->token, 0);
        step->tokens++;
        step->strippable = step->from_start;
    }
}

static void pass_token(Step *step, Text token)
{
    give(step + 1, token, true);
}

static void pass_part(Step *step, Text part)
{
    give(step + 1, part, false);
}

static void gather(Step *step, Text part, bool ends_token)
{
    append_text(step->held, part);
}

static void space_apart(Step *step, GString *token)
{
    pass_token(step, text_in(g_string_prepend(token, step->tokens > 0 ? " " : "")));
}

static void fuse(Step *step, Text part, bool ends_token)
{
    pass_part(step, part);
}

static void end_fused_token(Step *step)
{
    pass_token(step, text_of_string(""));
}

/* g_string_replace() would stop at a NUL. */
static GString *replace_all(GString *token, const char *pattern, const char *content)
{
    g_autoptr(GString) original = append_text(g_string_new(NULL), text_in(token));
    Text rest = text_in(original);
    size_t bytes = strlen(pattern);

    g_string_truncate(token, 0);
    for (const char *match; (match = memmem(rest.begin, text_bytes(rest), pattern, bytes)); rest.begin = match + bytes)
        g_string_append(append_text(token, (Text){rest.begin, match}), content);
    return append_text(token, rest);
}

static void replace(Step *step, GString *token)
{
    pass_token(step, text_in(replace_all(token, step->pattern, step->content)));
}

static void metaspace(Step *step, GString *token)
{
    pass_token(step, text_in(replace_all(token, step->pattern, step->drops_first && step->tokens == 0 ? "" : " ")));
}

static void wordpiece(Step *step, GString *token)
{
    static const char *const tidier[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},    {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };

    if (step->tokens > 0 && g_str_has_prefix(token->str, step->pattern))
        g_string_erase(token, 0, (gssize)strlen(step->pattern));
    else if (step->tokens > 0)
        g_string_prepend_c(token, ' ');
    for (size_t i = 0; step->cleans_up && i < G_N_ELEMENTS(tidier); i++)
        replace_all(token, tidier[i][0], tidier[i][1]);
    pass_token(step, text_in(token));
}

/* Holds back those characters that would be stripped if the token ended here. */
static void strip(Step *step, Text part, bool ends_token)
{
    gunichar stripped = g_utf8_get_char(step->content);

    for (; step->strippable > 0 && part.begin < part.end && g_utf8_get_char(part.begin) == stripped; step->strippable--)
        part.begin = g_utf8_next_char(part.begin);
    if (part.begin < part.end)
        step->strippable = 0;

    Text kept = text_in(append_text(step->token, part));

    for (int64_t i = 0; i < step->from_end && kept.begin < kept.end && last_character(kept) == stripped; i++)
        kept.end = g_utf8_prev_char(kept.end);
    give(step + 1, kept, ends_token);
    g_string_erase(step->token, 0, (gssize)text_bytes(kept));
}

/* How many bytes from `at` fit a character of UTF-8, which is 0 for one that cannot begin any. */
static int bytes_that_fit(const char *at, const char *end, bool *is_whole)
{
    uint8_t lead = *at;
    int length = lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
    /* The second byte rules out overlong forms, surrogates and what lies beyond Unicode. */
    int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int count = MIN(length, 1);

    while (count < length && at + count < end && (uint8_t)at[count] >= lowest && (uint8_t)at[count] <= highest) {
        count++;
        lowest = 0x80;
        highest = 0xBF;
    }
    *is_whole = count > 0 && count == length;
    return count;
}

/* Each longest start of a character that is not completed becomes one U+FFFD, as Unicode advises. */
static void pass_characters(Step *step, bool more_may_come)
{
    const char *at = step->held->str, *end = at + step->held->len;

    while (at < end) {
        bool is_whole;
        int count = bytes_that_fit(at, end, &is_whole);

        if (!is_whole && at + count == end && more_may_come)
            break;
        pass_part(step, is_whole ? (Text){at, at + count} : text_of_string(REPLACEMENT_CHARACTER));
        at += MAX(count, 1);
    }
    g_string_erase(step->held, 0, at - step->held->str);
}

/* A token with a character that stands for no byte, as an added one may have, stays as it is. */
static void byte_level(Step *step, GString *token)
{
    size_t before = step->held->len;

    for (const char *at = token->str; at < token->str + token->len; at = g_utf8_next_char(at)) {
        int byte = byte_level_byte(g_utf8_get_char(at));

        if (byte < 0) {
            append_text(g_string_truncate(step->held, before), text_in(token));
            break;
        }
        g_string_append_c(step->held, (char)byte);
    }
    pass_characters(step, true);
}

static void finish_byte_level(Step *step)
{
    pass_characters(step, false);
    end_fused_token(step);
}

/* One bad byte spoils its whole run, so nothing of a run is known before it ends. */
static void end_run_of_bytes(Step *step)
{
    Text run = text_in(step->held);
    bool is_valid = true;

    for (const char *at = run.begin; is_valid && at < run.end;)
        at += bytes_that_fit(at, run.end, &is_valid);
    if (is_valid && step->held->len > 0)
        pass_token(step, run);
    for (size_t i = 0; !is_valid && i < step->held->len; i++)
        pass_token(step, text_of_string(REPLACEMENT_CHARACTER));
    g_string_truncate(step->held, 0);
}

static void byte_fallback(Step *step, GString *token)
{
    const char *s = token->str;

    if (token->len == strlen("<0x00>") && g_str_has_prefix(s, "<0x") && g_ascii_isxdigit(s[3]) &&
        g_ascii_isxdigit(s[4]) && s[5] == '>') {
        g_string_append_c(step->held, (char)(16 * g_ascii_xdigit_value(s[3]) + g_ascii_xdigit_value(s[4])));
    } else {
        end_run_of_bytes(step);
        pass_token(step, text_in(token));
    }
}

/* Reading. */

static bool is_one_character(const char *text)
{
    return text && g_utf8_strlen(text, -1) == 1;
}

static bool read_metaspace(Step *step, const json_t *written, GError **error)
{
    Metaspace read;

    if (!metaspace_read(written, ROLE, &read, error))
        return false;
    step->pattern = read.space;
    step->drops_first = read.prefix != PREFIX_NEVER;
    return true;
}

static bool read_wordpiece(Step *step, const json_t *written, GError **error)
{
    step->pattern = json_get_string(written, "prefix");
    step->cleans_up = json_get_bool(written, "cleanup");
    return step->pattern || fail(error, SPIN_ERROR_INPUT, ROLE " \"WordPiece\" needs a prefix");
}

static bool read_strip(Step *step, const json_t *written, GError **error)
{
    step->content = json_get_string(written, "content");
    step->strippable = step->from_start = json_get_int(written, "start");
    step->from_end = json_get_int(written, "stop");
    return (is_one_character(step->content) && step->from_start >= 0 && step->from_end >= 0) ||
           fail(error, SPIN_ERROR_INPUT, ROLE " \"Strip\" needs one character as its content, and two counts");
}

static bool read_replace(Step *step, const json_t *written, GError **error)
{
    const json_t *pattern = json_object_get(written, "pattern");

    step->pattern = json_get_string(pattern, "String");
    step->content = json_get_string(written, "content");
    if (json_get_string(pattern, "Regex"))
        return fail(error, SPIN_ERROR_INPUT, ROLE " \"Replace\": the regex \"%s\" is not supported",
                    json_get_string(pattern, "Regex"));
    return (step->pattern && *step->pattern && step->content) ||
           fail(error, SPIN_ERROR_INPUT, ROLE " \"Replace\" needs a pattern and a content");
}

static const struct {
    const char *type;
    const char *options[7];
    Step step;
    bool (*read)(Step *step, const json_t *written, GError **error); /* or NULL */
} kinds[] = {
    {"ByteLevel", {"type", "add_prefix_space", "trim_offsets", "use_regex"}, {byte_level, .finish = finish_byte_level}},
    {"Metaspace", {METASPACE_OPTIONS}, {metaspace}, read_metaspace},
    {"WordPiece", {"type", "prefix", "cleanup"}, {wordpiece}, read_wordpiece},
    {"ByteFallback", {"type"}, {byte_fallback, .finish = end_run_of_bytes}},
    {"Fuse", {"type"}, {.take_part = fuse, .finish = end_fused_token}},
    {"Strip", {"type", "content", "start", "stop"}, {.take_part = strip}, read_strip},
    {"Replace", {"type", "pattern", "content"}, {replace}, read_replace},
};

static Step *add_step(DecoderSteps *steps, Step step)
{
    step.token = g_string_new(NULL);
    step.held = g_string_new(NULL);
    steps->steps[steps->count] = step;
    return &steps->steps[steps->count++];
}

static bool read_steps(DecoderSteps *steps, const json_t *written, GError **error)
{
    json_t *part;
    size_t index;

    if (component_is(written, "Sequence")) {
        json_array_foreach (json_object_get(written, "decoders"), index, part)
            if (!read_steps(steps, part, error))
                return false;
        return component_check_options(written, ROLE, OPTIONS("type", "decoders"), NULL, error);
    }
    if (steps->count == MAX_STEPS)
        return fail(error, SPIN_ERROR_INPUT, ROLE " has too many steps; the most is %d", MAX_STEPS);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (!component_is(written, kinds[i].type))
            continue;

        Step *step = add_step(steps, kinds[i].step);

        return component_check_options(written, ROLE, kinds[i].options, NULL, error) &&
               (!kinds[i].read || kinds[i].read(step, written, error));
    }
    return component_refuse(written, ROLE,
                            "ByteLevel, Metaspace, WordPiece, ByteFallback, Fuse, Strip, Replace, Sequence", error);
}

DecoderSteps *decoder_steps_new(const json_t *written, GError **error)
{
    DecoderSteps *steps = g_new0(DecoderSteps, 1);

    steps->written = json_incref((json_t *)written);
    if (!written || json_is_null(written)) {
        add_step(steps, (Step){space_apart});
    } else if (!read_steps(steps, written, error)) {
        decoder_steps_free(steps);
        return NULL;
    }
    add_step(steps, (Step){.take_part = gather});
    return steps;
}

void decoder_steps_free(DecoderSteps *steps)
{
    for (int i = 0; i < steps->count; i++) {
        g_string_free(steps->steps[i].token, true);
        g_string_free(steps->steps[i].held, true);
    }
    json_decref(steps->written);
    g_free(steps);
}

static void take_gathered(DecoderSteps *steps, GString *text)
{
    GString *gathered = steps->steps[steps->count - 1].held;

    append_text(text, text_in(gathered));
    g_string_truncate(gathered, 0);
}

void decoder_steps_add(DecoderSteps *steps, Text token, GString *text)
{
    give(steps->steps, token, true);
    take_gathered(steps, text);
}

void decoder_steps_finish(DecoderSteps *steps, GString *text)
{
    for (Step *step = steps->steps; step < steps->steps + steps->count; step++) {
        if (step->finish)
            step->finish(step);
        step->tokens = 0;
    }
    take_gathered(steps, text);
}
