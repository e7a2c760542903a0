#include "trainer/tokenizer/regex_syntax.h"

enum {
    MAX_PATTERN_BYTES = 4096,
    MAX_DEPTH = 32,
    MAX_REPEAT = 1000,
    MAX_PAIRS_BYTES = 1 << 18,
    MAX_KEPT_BYTES = 16 << 20,
    UNBOUNDED = G_MAXINT,
};

#define CALLOUT "(?C)"
#define ANY "(?s:.)"
#define NOTHING "(?!)"
/* These are the insides of classes. PCRE2's own \s has U+180E, and its \w lacks the marks. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define HEX_DIGIT "0-9A-Fa-f"
#define WORD                                                                                                        \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{" \
    "1f189}"
/* Outside a class, Oniguruma takes Latin-1's superscripts and fractions for word characters too. */
#define BARE_WORD WORD "\\x{b2}\\x{b3}\\x{b9}\\x{bc}-\\x{be}"
#define WORD_EDGE "(?<=[" BARE_WORD "])(?![" BARE_WORD "])|(?<![" BARE_WORD "])(?=[" BARE_WORD "])"

typedef struct {
    Text rest;
    GStringChunk *strings; /* It owns all that the functions below return. */
    size_t kept_bytes;
    GString *inner_pairs;
    bool needs_context;
    int depth;
    char last_letter; /* The literal before this place, if its case is ignored. */
    char *fault;
} Parser;

typedef struct {
    bool ignores_case, dot_takes_line_end;
} Options;

/* A part of the expression. `first` and `last` match one character: one with which the part may begin, or end. */
typedef struct {
    const char *code;
    const char *first, *last; /* NULL for none */
    bool may_be_empty;
} Part;

/* Keeps the first fault, and skips the rest of the source so that every loop ends. */
G_GNUC_PRINTF(2, 3) static const char *refuse(Parser *p, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    p->fault = p->fault ?: g_strdup_vprintf(format, arguments);
    va_end(arguments);
    p->rest.begin = p->rest.end;
    return NOTHING;
}

G_GNUC_PRINTF(2, 3) static const char *keep(Parser *p, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    p->kept_bytes += strlen(text);
    return p->kept_bytes > MAX_KEPT_BYTES ? refuse(p, "it is too complex") : g_string_chunk_insert(p->strings, text);
}

static bool is_at(const Parser *p, const char *text)
{
    return text_bytes(p->rest) >= strlen(text) && memcmp(p->rest.begin, text, strlen(text)) == 0;
}

static bool take(Parser *p, const char *text)
{
    bool is_there = is_at(p, text);

    p->rest.begin += is_there ? strlen(text) : 0;
    return is_there;
}

static bool has_more(const Parser *p)
{
    return p->rest.begin < p->rest.end;
}

static gunichar take_character(Parser *p)
{
    if (!has_more(p)) {
        refuse(p, "it ends too early");
        return 0;
    }

    const char *at = p->rest.begin;

    p->rest.begin = g_utf8_next_char(at);
    return g_utf8_get_char(at);
}

/* Returns -1 if there is no digit. */
static int64_t take_number(Parser *p, int base, int most_digits)
{
    int64_t number = -1;

    for (int digit;
         most_digits-- > 0 && has_more(p) && (digit = g_ascii_xdigit_value(*p->rest.begin)) >= 0 && digit < base;
         p->rest.begin++)
        number = MAX(number, 0) * base + digit;
    return number;
}

/* Characters and sets of them. */

/* It comes after a backslash. */
static gunichar take_escaped_character(Parser *p)
{
    static const char letters[] = "tnrfvae", controls[] = "\t\n\r\f\v\a\033";
    gunichar character = take_character(p);
    const char *letter = character > 0 && character < 0x80 ? strchr(letters, (int)character) : NULL;

    if (letter)
        return controls[letter - letters];
    if (character != 'x' && character != 'u') {
        if (character < 0x80 && g_ascii_isalnum(character))
            refuse(p, "\\%c is not supported", character);
        return character;
    }

    const char *digits = p->rest.begin;
    bool is_braced = character == 'x' && take(p, "{"), is_byte = character == 'x' && !is_braced;
    int64_t code = take_number(p, 16, is_braced ? 8 : is_byte ? 2 : 4);

    if (code < 0 || !g_unichar_validate((gunichar)code) || (is_byte && code >= 0x80) ||
        (is_braced ? !take(p, "}") : !is_byte && p->rest.begin - digits != 4))
        refuse(p, "\\%c is not followed by the code of a character", character);
    return p->fault ? 0 : (gunichar)code;
}

/* Returns the inside of a class. Oniguruma folds some characters into several, which PCRE2 cannot. */
static const char *range_of(Parser *p, gunichar low, gunichar high, Options options)
{
    g_autoptr(GString) inside = g_string_new(NULL);

    g_string_printf(inside, low == high ? "\\x{%x}" : "\\x{%x}-\\x{%x}", low, high);
    if (!options.ignores_case)
        return keep(p, "%s", inside->str);
    if (high >= 0x80 && (low < high || !(g_unichar_type(low) == G_UNICODE_OTHER_LETTER || g_unichar_ispunct(low)) ||
                         g_unichar_type(low) == G_UNICODE_OTHER_SYMBOL))
        return refuse(p, "U+%04X is not supported under (?i)", high);
    for (gunichar c = low; c <= MIN(high, 'z'); c++) {
        if (g_ascii_isalpha(c))
            g_string_append_c(inside, (char)(c ^ ('a' - 'A')));
        if (g_ascii_tolower((char)c) == 's' || g_ascii_tolower((char)c) == 'k')
            g_string_append(inside, g_ascii_tolower((char)c) == 's' ? "\\x{17f}" : "\\x{212a}");
    }
    return keep(p, "%s", inside->str);
}

/* The inside of a class, which may stand for all other characters. */
typedef struct {
    const char *inside;
    bool is_negated;
} Set;

static const char *take_name(Parser *p, const char *end)
{
    const char *begin = p->rest.begin;

    while (has_more(p) && (g_ascii_isalnum(*p->rest.begin) || is_at(p, "_")))
        p->rest.begin++;

    const char *name = keep(p, "%.*s", (int)(p->rest.begin - begin), begin);

    return take(p, end) ? name : refuse(p, "\"%s\" is missing after \"%s\"", end, name);
}

/* Returns NULL unless it is a name that both \p{...} and [[:...:]] take. */
static const char *find_posix_set(const char *name)
{
    static const char *const sets[][2] = {
        {"alpha", "\\p{Alphabetic}"},
        {"alnum", "\\p{Alphabetic}\\p{Nd}"},
        {"upper", "\\p{Uppercase}"},
        {"lower", "\\p{Lowercase}"},
        {"digit", "\\p{Nd}"},
        {"xdigit", HEX_DIGIT},
        {"space", SPACE},
        {"cntrl", "\\p{Cc}"},
        {"ascii", "\\x{0}-\\x{7f}"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(sets); i++)
        if (g_ascii_strcasecmp(name, sets[i][0]) == 0)
            return sets[i][1];
    return NULL;
}

/* PCRE2 takes a script's bare name for its extensions too. It refuses a name that is no script's. */
static const char *property_of(Parser *p, const char *name)
{
    static const char *const categories[][2] = {{"Letter", "L"},      {"Mark", "M"},   {"Number", "N"},
                                                {"Punctuation", "P"}, {"Symbol", "S"}, {"Separator", "Z"}};
    bool is_category = strlen(name) == 1 || (strlen(name) == 2 && g_ascii_tolower(*name) != 'y');

    for (size_t i = 0; i < G_N_ELEMENTS(categories); i++)
        if (g_ascii_strcasecmp(name, categories[i][0]) == 0)
            return keep(p, "\\p{%s}", categories[i][1]);
    return find_posix_set(name) ?: keep(p, "\\p{%s%s}", is_category ? "" : "sc:", name);
}

/* Takes an escape such as \s or \p{L}. The set has no inside if there is none here. */
static Set take_escaped_set(Parser *p, bool is_in_class)
{
    const char *const sets[][3] = {{"\\s", "\\S", SPACE},
                                   {"\\d", "\\D", "\\p{Nd}"},
                                   {"\\h", "\\H", HEX_DIGIT},
                                   {"\\w", "\\W", is_in_class ? WORD : BARE_WORD}};
    bool is_negated = is_at(p, "\\P{");

    if (take(p, "\\p{") || take(p, "\\P{")) {
        is_negated ^= take(p, "^");
        return (Set){property_of(p, take_name(p, "}")), is_negated};
    }
    for (size_t i = 0; i < G_N_ELEMENTS(sets); i++)
        for (int negated = 0; negated < 2; negated++)
            if (take(p, sets[i][negated]))
                return (Set){sets[i][2], negated};
    return (Set){0};
}

static Set take_set_in_class(Parser *p, Options options)
{
    bool is_caseless = is_at(p, "\\s") || is_at(p, "\\d");
    Set set = take_escaped_set(p, true);

    if (!set.inside && take(p, "[:")) {
        set.is_negated = take(p, "^");

        const char *name = take_name(p, ":]");

        set.inside = g_str_equal(name, "punct") ? "\\p{P}\\p{S}"
                                                : find_posix_set(name) ?: refuse(p, "[:%s:] is not supported", name);
    }
    if (set.inside && options.ignores_case && !is_caseless)
        refuse(p, "a class with a property or an escape such as \\w is not supported under (?i)");
    return set;
}

static gunichar take_class_character(Parser *p)
{
    return !take(p, "\\") ? take_character(p) : take(p, "b") ? '\b' : take_escaped_character(p);
}

static const char *either(Parser *p, const char *a, const char *b)
{
    return a && b ? keep(p, "%s|%s", a, b) : a ?: b;
}

static const char *parse_class(Parser *p, Options options);

/* Parses up to "&&" or "]". What cannot go inside one class of PCRE2's becomes an alternative to it. */
static const char *parse_union(Parser *p, Options options, bool is_first)
{
    g_autoptr(GString) inside = g_string_new(NULL);
    const char *others = NULL;

    for (; has_more(p) && !is_at(p, "&&") && (is_first || !is_at(p, "]")); is_first = false) {
        Set set = take_set_in_class(p, options);

        if (set.is_negated) {
            others = either(p, others, keep(p, "[^%s]", set.inside));
        } else if (set.inside) {
            g_string_append(inside, set.inside);
        } else if (take(p, "[")) {
            others = either(p, others,
                            options.ignores_case ? refuse(p, "a class in a class is not supported under (?i)")
                                                 : parse_class(p, options));
        } else {
            gunichar low = take_class_character(p);
            gunichar high =
                !is_at(p, "-]") && take(p, "-") ? is_at(p, "[") || is_at(p, "&&") ? 0 : take_class_character(p) : low;

            g_string_append(inside, low <= high ? range_of(p, low, high, options) : refuse(p, "a range is empty"));
            continue;
        }
        if (is_at(p, "-") && !is_at(p, "-]"))
            refuse(p, "a range begins with a class");
    }

    const char *plain = inside->len ? keep(p, "[%s]", inside->str) : NULL;

    return others ? keep(p, "(?>%s)", either(p, plain, others)) : plain ?: refuse(p, "a class is empty");
}

/* It comes after "[". The result matches one character. */
static const char *parse_class(Parser *p, Options options)
{
    if (++p->depth > MAX_DEPTH)
        return refuse(p, "it is nested more than %d deep", MAX_DEPTH);

    bool is_negated = take(p, "^");
    const char *code = parse_union(p, options, true);

    while (take(p, "&&"))
        code = options.ignores_case ? refuse(p, "&& is not supported under (?i)")
                                    : keep(p, "(?:(?=%s)%s)", code, parse_union(p, options, false));
    p->depth--;
    if (!take(p, "]"))
        return refuse(p, "a \"]\" is missing");
    return !is_negated ? code : *code == '[' ? keep(p, "[^%s", code + 1) : keep(p, "(?:(?!%s)" ANY ")", code);
}

/* Sequences, groups and repetitions. */

static Part one_character(const char *code)
{
    return (Part){code, code, code};
}

static Part literal(Parser *p, gunichar character, Options options)
{
    char pair[] = {p->last_letter, options.ignores_case && character < 0x80 ? g_ascii_tolower((char)character) : 0, 0};

    if (g_strv_contains(OPTIONS("ss", "st", "ff", "fi", "fl"), pair))
        refuse(p, "\"%s\" is not supported under (?i), where it also matches a ligature", pair);
    p->last_letter = pair[1];
    return one_character(keep(p, "[%s]", range_of(p, character, character, options)));
}

static Part assertion(Parser *p, const char *code)
{
    p->needs_context = true;
    return (Part){code, .may_be_empty = true};
}

static void note_pairs(Parser *p, const char *before, const char *after)
{
    if (before && after && p->inner_pairs->len < MAX_PAIRS_BYTES)
        g_string_append_printf(p->inner_pairs, "|(?:%s)(?:%s)", before, after);
}

/* A long sequence would be copied once for each of its parts, so its code grows in one place. */
static void extend(Parser *p, Part *sequence, GString *code, Part next)
{
    note_pairs(p, sequence->last, next.first);
    g_string_append(code, next.code);
    sequence->first = sequence->may_be_empty ? either(p, sequence->first, next.first) : sequence->first;
    sequence->last = next.may_be_empty ? either(p, sequence->last, next.last) : next.last;
    sequence->may_be_empty &= next.may_be_empty;
}

static Part parse_alternatives(Parser *p, Options options);

/* It comes after "(?". Options that are not followed by ":" hold up to the end of the enclosing group. */
static bool take_options(Parser *p, Options *options)
{
    for (bool is_on = true; !is_at(p, ":") && !is_at(p, ")") && !p->fault;) {
        gunichar letter = take_character(p);

        if (letter == '-')
            is_on = false;
        else if (letter == 'i' || letter == 'm')
            *(letter == 'i' ? &options->ignores_case : &options->dot_takes_line_end) = is_on;
        else
            refuse(p, "\"(?%c\" is not supported", letter < 0x80 && g_ascii_isprint(letter) ? letter : '?');
    }
    return take_character(p) == ':';
}

/* It comes after "(". Nothing refers to a group, so none captures. */
static Part parse_group(Parser *p, Options options)
{
    static const char *const kinds[] = {"?=", "?!", "?<=", "?<!", "?>", NULL};
    const char *const *kind = kinds;
    bool is_closed = true;

    if (++p->depth > MAX_DEPTH)
        return one_character(refuse(p, "it is nested more than %d deep", MAX_DEPTH));
    while (*kind && !take(p, *kind))
        kind++;
    if (!*kind && take(p, "?<"))
        take_name(p, ">");
    else if (!*kind && take(p, "?"))
        is_closed = take_options(p, &options);

    Part group = parse_alternatives(p, options);

    if (is_closed && !take(p, ")"))
        refuse(p, "a \")\" is missing");
    p->depth--;
    group.code = keep(p, "(?:(%s%s)" CALLOUT ")", *kind ?: "?:", group.code);
    if (*kind && (*kind)[1] == '<')
        return assertion(p, group.code);
    return *kind && (*kind)[1] != '>' ? (Part){group.code, group.first, .may_be_empty = true} : group;
}

static Part parse_atom(Parser *p, Options options)
{
    static const char *const assertions[][2] = {{"^", "^"},
                                                {"$", "$"},
                                                {"\\A", "\\A"},
                                                {"\\z", "\\z"},
                                                {"\\Z", "\\Z"},
                                                {"\\b", "(?>" WORD_EDGE ")"},
                                                {"\\B", "(?!" WORD_EDGE ")"}};
    Set set = take_escaped_set(p, false);

    if (set.inside)
        return one_character(keep(p, "[%s%s]", set.is_negated ? "^" : "", set.inside));
    for (size_t i = 0; i < G_N_ELEMENTS(assertions); i++)
        if (take(p, assertions[i][0]))
            return assertion(p, assertions[i][1]);
    if (take(p, "("))
        return parse_group(p, options);
    if (take(p, "["))
        return one_character(parse_class(p, options));
    if (take(p, "."))
        return one_character(options.dot_takes_line_end ? ANY : "[^\\n]");
    return literal(p, take(p, "\\") ? take_escaped_character(p) : take_character(p), options);
}

typedef struct {
    int64_t least, most;
    const char *manner; /* "?" is lazy, and "+" possessive. */
} Repetition;

/* After braces, "+" is a repetition of its own, and so is "?" after a single number. Other braces are literal. */
static bool take_repetition(Parser *p, Repetition *repetition)
{
    Text start = p->rest;

    if (take(p, "?") || take(p, "*") || take(p, "+")) {
        *repetition = (Repetition){*start.begin == '+', *start.begin == '?' ? 1 : UNBOUNDED};
        repetition->manner = take(p, "?") ? "?" : take(p, "+") ? "+" : "";
        return true;
    }
    if (!take(p, "{"))
        return false;

    int64_t least = take_number(p, 10, 18);
    bool is_range = take(p, ",");
    int64_t most = is_range ? take_number(p, 10, 18) : least;

    if ((least < 0 && most < 0) || !take(p, "}")) {
        p->rest = start;
        return false;
    }
    if (MAX(least, most) > MAX_REPEAT || (most >= 0 && most < least))
        refuse(p, "the counts of a repetition must be in order, and at most %d", MAX_REPEAT);
    *repetition = (Repetition){MAX(least, 0), most < 0 ? UNBOUNDED : most, is_range && take(p, "?") ? "?" : ""};
    return true;
}

static Part parse_repeated_atom(Parser *p, Options options)
{
    Repetition r;

    if (take_repetition(p, &r))
        refuse(p, "a repetition has nothing to repeat");

    Part part = parse_atom(p, options);

    for (int count = 0; take_repetition(p, &r); count++) {
        const char *most = r.most == UNBOUNDED ? "" : keep(p, "%d", (int)r.most);

        /* The two libraries end such loops at different places. */
        if (part.may_be_empty && (r.most > 1 || !part.last))
            refuse(p, "repeating what may be empty is not supported");
        if (count > 1)
            refuse(p, "more than two repetitions in a row are not supported");
        if (r.most > 1)
            note_pairs(p, part.last, part.first);
        part.code = keep(p, count ? "%s(?:%s){%d,%s}%s" CALLOUT : "%s%s{%d,%s}%s" CALLOUT, r.most > 3 ? CALLOUT : "",
                         part.code, (int)r.least, most, r.manner);
        part.may_be_empty |= r.least == 0;
    }
    return part;
}

static Part parse_alternatives(Parser *p, Options options)
{
    g_autoptr(GString) code = g_string_new(NULL);
    Part all = {0};

    for (bool has_next = true; has_next; g_string_append(code, (has_next = take(p, "|")) ? "|" : "")) {
        Part sequence = {.may_be_empty = true};

        while (has_more(p) && !is_at(p, "|") && !is_at(p, ")"))
            extend(p, &sequence, code, parse_repeated_atom(p, options));
        all = (Part){NULL, either(p, all.first, sequence.first), either(p, all.last, sequence.last),
                     all.may_be_empty || sequence.may_be_empty};
        if (is_at(p, "|"))
            p->last_letter = 0;
    }
    all.code = keep(p, "%s", code->str);
    return all;
}

static Part parse_literals(Parser *p)
{
    g_autoptr(GString) code = g_string_new(NULL);
    Part sequence = {.may_be_empty = true};

    while (has_more(p))
        extend(p, &sequence, code, literal(p, take_character(p), (Options){0}));
    sequence.code = keep(p, "%s", code->str);
    return sequence;
}

bool regex_translate(Text source, bool is_literal, TranslatedRegex *result, GError **error)
{
    if (text_bytes(source) > MAX_PATTERN_BYTES)
        return fail(error, SPIN_ERROR_INPUT, "it is longer than %d bytes", MAX_PATTERN_BYTES);

    g_autoptr(GStringChunk) strings = g_string_chunk_new(MAX_PATTERN_BYTES);
    g_autoptr(GString) pairs = g_string_new(NOTHING);
    Parser parser = {source, strings, .inner_pairs = pairs};
    Part whole = is_literal ? parse_literals(&parser) : parse_alternatives(&parser, (Options){0});

    if (has_more(&parser))
        refuse(&parser, "a \")\" closes nothing");

    g_autofree char *fault = parser.fault;

    if (fault)
        return fail(error, SPIN_ERROR_INPUT, "%s", fault);
    *result = (TranslatedRegex){g_strdup(whole.code)};
    if (!parser.needs_context && !whole.may_be_empty && pairs->len < MAX_PAIRS_BYTES) {
        result->inner_pairs = g_strdup(pairs->str);
        result->edge_pairs = g_strdup_printf("(?:%s)|" ANY "(?:%s)", whole.last, whole.first);
    }
    return true;
}

void translated_regex_clear(TranslatedRegex *regex)
{
    g_free(regex->pattern);
    g_free(regex->inner_pairs);
    g_free(regex->edge_pairs);
}
