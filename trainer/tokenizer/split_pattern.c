#include "trainer/tokenizer/split_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "trainer/tokenizer/regex_syntax.h"

#define ROLE "pre_tokenizer \"Split\""

/* Passing over a byte is one unit of work. Published patterns take under 100 for each byte of a text. */
enum {
    WORK_OF_A_CALLOUT = 8,
    WORK_PER_BYTE = 512,
    WORK_IN_RESERVE = 1 << 26,
    MOST_STACK_BYTES = 64 << 20,
    MOST_CHARACTERS_SHOWN = 60,
};

typedef enum {
    ISOLATED,
    REMOVED,
    CONTIGUOUS,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
} Behavior;

struct SplitPattern {
    pcre2_code *code;
    pcre2_code *inner_pairs, *edge_pairs; /* They may be NULL; see regex_syntax.h. */
    Behavior behavior;
    bool inverts;
    char *shown;
};

static pcre2_code *compile(const char *regex, GError **error)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    PCRE2_UCHAR message[256];
    PCRE2_SIZE offset;
    int fault;

    pcre2_set_newline(context, PCRE2_NEWLINE_LF);

    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_MULTILINE, &fault, &offset, context);
    const char *property = code ? NULL : g_strrstr_len(regex, (gssize)offset, "{sc:");

    pcre2_compile_context_free(context);
    if (property && fault == PCRE2_ERROR_UNKNOWN_UNICODE_PROPERTY)
        fail(error, SPIN_ERROR_INPUT, "the property \"%.*s\" is not supported", (int)strcspn(property + 4, "}"),
             property + 4);
    else if (!code && pcre2_get_error_message(fault, message, sizeof message))
        fail(error, SPIN_ERROR_INPUT, "%s", (char *)message);
    return code;
}

static bool read_pattern(SplitPattern *pattern, const json_t *written, GError **error)
{
    const json_t *literal = json_object_get(written, "String"), *source = literal ?: json_object_get(written, "Regex");
    const char *text = json_string_value(source);
    g_auto(TranslatedRegex) regex = {0};

    if (!text || json_object_size(written) != 1)
        return fail(error, SPIN_ERROR_INPUT, ROLE ": its \"pattern\" needs a \"Regex\" or a \"String\"");
    pattern->shown = g_utf8_substring(text, 0, MIN(g_utf8_strlen(text, -1), MOST_CHARACTERS_SHOWN));
    if (strlen(pattern->shown) < strlen(text))
        replace_text(&pattern->shown, g_strconcat(pattern->shown, "...", NULL));
    if (!regex_translate((Text){text, text + json_string_length(source)}, literal, &regex, error) ||
        !(pattern->code = compile(regex.pattern, error))) {
        g_prefix_error(error, ROLE ": the pattern \"%s\": ", pattern->shown);
        return false;
    }
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    pattern->inner_pairs = regex.inner_pairs ? compile(regex.inner_pairs, NULL) : NULL;
    pattern->edge_pairs = regex.edge_pairs ? compile(regex.edge_pairs, NULL) : NULL;
    return true;
}

SplitPattern *split_pattern_new(const json_t *written, GError **error)
{
    static const char *const behaviors[] = {"Isolated",           "Removed",        "Contiguous",
                                            "MergedWithPrevious", "MergedWithNext", NULL};
    const char *behavior = json_get_string(written, "behavior") ?: "";
    g_autoptr(SplitPattern) pattern = NEW(SplitPattern, .inverts = !option_is_off(written, "invert"));

    while (behaviors[pattern->behavior] && !g_str_equal(behaviors[pattern->behavior], behavior))
        pattern->behavior++;
    if (!behaviors[pattern->behavior]) {
        g_autofree char *supported = g_strjoinv(", ", (char **)behaviors);

        fail(error, SPIN_ERROR_INPUT, ROLE ": the behavior \"%s\" is not supported (supported: %s)", behavior,
             supported);
        return NULL;
    }
    return read_pattern(pattern, json_object_get(written, "pattern"), error) ? g_steal_pointer(&pattern) : NULL;
}

void split_pattern_free(SplitPattern *pattern)
{
    pcre2_code_free(pattern->code);
    pcre2_code_free(pattern->inner_pairs);
    pcre2_code_free(pattern->edge_pairs);
    g_free(pattern->shown);
    g_free(pattern);
}

/* A text falls into matches and the gaps between them. The delimiters are the matches, or with `invert` the gaps. */
static bool are_joined(const SplitPattern *pattern, bool is_delimiter, bool is_next_delimiter)
{
    return pattern->behavior == CONTIGUOUS ? is_delimiter == is_next_delimiter
           : pattern->behavior == MERGED_WITH_PREVIOUS
               ? !is_delimiter && is_next_delimiter
               : pattern->behavior == MERGED_WITH_NEXT && is_delimiter && !is_next_delimiter;
}

/* Returns PCRE2's result. */
static int match_at_start(const pcre2_code *code, const char *text, size_t bytes)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int result = pcre2_match(code, (PCRE2_SPTR)text, bytes, 0, PCRE2_ANCHORED, match, NULL);

    pcre2_match_data_free(match);
    return result;
}

/*
 * If no match can go on from the one character to the other, the seam acts as the end of a text. A match then surely
 * ends there if the character before it is a match when it is alone.
 */
Cut split_pattern_cut(const SplitPattern *pattern, Seam seam)
{
    char pair[12];
    size_t first_bytes = g_unichar_to_utf8(seam.before, pair);
    size_t bytes = first_bytes + g_unichar_to_utf8(seam.after, pair + first_bytes);

    if (!pattern->inner_pairs || !pattern->edge_pairs ||
        match_at_start(pattern->inner_pairs, pair, bytes) != PCRE2_ERROR_NOMATCH)
        return CUT_UNSAFE;
    if (match_at_start(pattern->edge_pairs, pair, bytes) == PCRE2_ERROR_NOMATCH)
        return CUT_INSIDE_WORD;
    return !are_joined(pattern, !pattern->inverts, true) && !are_joined(pattern, !pattern->inverts, false) &&
                   match_at_start(pattern->code, pair, first_bytes) >= 0
               ? CUT_BETWEEN_WORDS
               : CUT_UNSAFE;
}

typedef struct {
    const char *end;
    bool is_delimiter;
} Segment;

struct SplitScanner {
    const SplitPattern *pattern;
    pcre2_match_data *found;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
    int64_t work_left;
    size_t position; /* of the last callout */

    Text text;
    Text match;   /* The next one; it begins at NULL if there is none. */
    Segment next; /* It ends at NULL after the last one. */
    int fault;    /* PCRE2's, or 0. */
};

static int count_work(pcre2_callout_block *callout, void *data)
{
    SplitScanner *scanner = data;

    scanner->work_left -= WORK_OF_A_CALLOUT + MAX((int64_t)callout->current_position - (int64_t)scanner->position, 0);
    scanner->position = callout->current_position;
    return scanner->work_left < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

SplitScanner *split_scanner_new(const SplitPattern *pattern)
{
    SplitScanner *scanner =
        NEW(SplitScanner, pattern, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL),
            pcre2_jit_stack_create(1 << 15, MOST_STACK_BYTES, NULL));

    pcre2_jit_stack_assign(scanner->context, NULL, scanner->stack);
    pcre2_set_heap_limit(scanner->context, MOST_STACK_BYTES >> 10);
    pcre2_set_match_limit(scanner->context, UINT32_MAX);
    pcre2_set_callout(scanner->context, count_work, scanner);
    return scanner;
}

void split_scanner_free(SplitScanner *scanner)
{
    pcre2_match_data_free(scanner->found);
    pcre2_match_context_free(scanner->context);
    pcre2_jit_stack_free(scanner->stack);
    g_free(scanner);
}

void split_scanner_renew(SplitScanner *scanner)
{
    scanner->work_left = WORK_IN_RESERVE;
}

static Text search(SplitScanner *scanner, const char *from)
{
    const char *begin = scanner->text.begin;
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(scanner->found);
    int result = pcre2_match(scanner->pattern->code, (PCRE2_SPTR)begin, text_bytes(scanner->text), from - begin,
                             PCRE2_NO_UTF_CHECK, scanner->found, scanner->context);

    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        scanner->fault = result;
    return result < 0 ? (Text){0} : (Text){begin + offsets[0], begin + offsets[1]};
}

/* As in the library, an empty match does not count where the one before it ended. */
static Text match_after(SplitScanner *scanner, const char *end)
{
    Text match = end < scanner->text.end ? search(scanner, end) : (Text){0};

    return match.end && match.end == end ? search(scanner, g_utf8_next_char(end)) : match;
}

static Segment segment_from(SplitScanner *scanner, const char *at)
{
    Text match = scanner->match;

    if (match.begin != at)
        return (Segment){match.begin ?: at < scanner->text.end ? scanner->text.end : NULL, scanner->pattern->inverts};
    scanner->match = match_after(scanner, match.end);
    return (Segment){match.end, !scanner->pattern->inverts};
}

void split_scanner_begin(SplitScanner *scanner, Text text)
{
    scanner->text = text;
    scanner->fault = 0;
    scanner->position = 0;
    scanner->work_left += WORK_PER_BYTE * (int64_t)text_bytes(text);
    scanner->match = search(scanner, text.begin);
    scanner->next = segment_from(scanner, text.begin);
}

Text split_scanner_take(SplitScanner *scanner, Text *rest, GError **error)
{
    const SplitPattern *pattern = scanner->pattern;
    const char *begin = rest->begin;
    Segment last;

    do {
        last = scanner->next;
        scanner->next = segment_from(scanner, last.end);
    } while (scanner->next.end && are_joined(pattern, last.is_delimiter, scanner->next.is_delimiter));
    rest->begin = scanner->fault ? rest->end : last.end;
    if (scanner->fault)
        fail(error, SPIN_ERROR_INPUT,
             "the tokenizer's Split pattern \"%s\" takes too much %s on this text; look for a very long run of spaces "
             "or of one kind of character, and shorten it",
             pattern->shown, scanner->fault == PCRE2_ERROR_CALLOUT ? "time" : "memory");
    return (Text){begin, scanner->fault || (pattern->behavior == REMOVED && last.is_delimiter) ? begin : last.end};
}
