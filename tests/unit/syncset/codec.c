#include "syncset/base/codec.h"

#include <math.h>

typedef enum {
    COLOUR_RED,
    COLOUR_GREEN,
} Colour;

typedef struct {
    int id;
    char *name;
} Item;

typedef struct {
    Item head;
    int64_t count, pid;
    double loss;
    bool is_set;
    Colour colour;
    GStrv words;
    GArray *steps;
    json_t *extra;
    Item inner, *maybe;
    GPtrArray *items;
} Sample;

static bool check_item(const void *item, GError **error)
{
    return ((const Item *)item)->id >= 0 || fail(error, SPIN_ERROR_INPUT, "its id is negative");
}

static const char *const colour_names[] = {"red", "green", NULL};
static CODEC(item_codec, Item, MEMBERS(REQUIRED(Item, id), OPTIONAL(Item, name)), .check = check_item);

DECLARE_CODEC(Sample, sample)
CODEC(sample_codec, Sample,
      MEMBERS(EMBEDDED(Sample, head, &item_codec), REQUIRED(Sample, count, .key = "n"),
              OPTIONAL(Sample, pid, .absent = UNSET), NULLABLE(Sample, loss, .absent = NAN), DEFAULTED(Sample, is_set),
              REQUIRED(Sample, colour, .names = colour_names), OPTIONAL(Sample, words), OPTIONAL(Sample, steps),
              OPTIONAL(Sample, extra), REQUIRED(Sample, inner, .of = &item_codec),
              OPTIONAL(Sample, maybe, .of = &item_codec), OPTIONAL(Sample, items, .of = &item_codec)));

static json_t *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');

    return json_loads(quoted, JSON_DECODE_ANY, NULL);
}

#define LEAST "{'id':1,'n':0,'loss':null,'is_set':false,'colour':'red','inner':{'id':2}}"

static void test_round_trip(void)
{
    const char *texts[] = {LEAST, "{'id':1,'name':'a','n':-5,'pid':0,'loss':0.5,'is_set':true,"
                                  "'colour':'green','words':['x','y'],'steps':[3,4],'extra':{'k':[1]},"
                                  "'inner':{'id':2,'name':'b'},'maybe':{'id':3},'items':[{'id':4,'name':'c'}]}"};

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(json_t) json = parse(texts[i]);
        Sample *first = sample_decode(json, NULL);
        g_autoptr(Sample) copy = codec_copy(&sample_codec, first);

        sample_free(first);
        g_assert_true(codec_decode_into(&sample_codec, json, copy, NULL));

        g_autoptr(json_t) again = sample_encode(copy);
        g_assert_true(json_equal(json, again));
    }
}

static void test_absent_values(void)
{
    g_autoptr(json_t) json = parse(LEAST);
    g_autoptr(Sample) decoded = sample_decode(json, NULL), blank = codec_new(&sample_codec);

    for (const Sample *sample = decoded; sample; sample = sample == decoded ? blank : NULL) {
        g_assert_cmpint(sample->pid, ==, UNSET);
        g_assert_true(isnan(sample->loss));
        g_assert_null(sample->maybe);
        g_assert_cmpuint(sample->items->len + sample->steps->len, ==, 0);
    }
}

static void test_refusals(void)
{
    const char *cases[][2] = {
        {"{'n':null}", "n is missing"},
        {"{'n':1.5}", "n is not an integer"},
        {"{'id':4294967296}", "id is not an integer of 32 bits"},
        {"{'loss':'low'}", "loss is not a number"},
        {"{'is_set':1}", "is_set is neither true nor false"},
        {"{'colour':'blue'}", "colour has an unknown value"},
        {"{'words':['a',2]}", "words[1] is not a string"},
        {"{'steps':[1,'2']}", "steps[1] is not an integer"},
        {"{'inner':[]}", "inner is not an object"},
        {"{'items':{}}", "items is not a list"},
        {"{'items':[{'id':1,'name':'a'},{'name':'b'}]}", "items[1].id is missing"},
        {"{'maybe':{'id':-1}}", "maybe: its id is negative"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_t) json = parse(LEAST);
        g_autoptr(GError) error = NULL;

        json_object_update_new(json, parse(cases[i][0]));
        g_assert_null(sample_decode(json, &error));
        g_assert_error(error, SPIN_ERROR, SPIN_ERROR_INPUT);
        g_assert_cmpstr(error->message, ==, cases[i][1]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/codec/round-trip", test_round_trip);
    g_test_add_func("/codec/absent-values", test_absent_values);
    g_test_add_func("/codec/refusals", test_refusals);
    return g_test_run();
}
