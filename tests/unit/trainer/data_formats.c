/* CSV, TSV, JSON and gzip, as programs and people save them. */
#include <gio/gio.h>

#include "syncset/spec/spec.h"
#include "tests/unit/trainer/data_check.h"

typedef struct {
    const char *name, *content, *text;
    const char *outcome; /* the rows, or words of the refusal */
} Case;

#define CHECK_READ(cases) check_read(cases, G_N_ELEMENTS(cases))
#define CHECK_REFUSED(cases) check_refused(cases, G_N_ELEMENTS(cases))

static void check_read(const Case *cases, size_t count)
{
    for (const Case *one = cases; one < cases + count; one++) {
        g_test_message("%s", one->content);
        assert_rows(put_file(one->name, quoted(one->content)), (CorpusSettings){.text = one->text},
                    quoted(one->outcome), "{}");
    }
}

static void check_refused(const Case *cases, size_t count)
{
    for (const Case *one = cases; one < cases + count; one++) {
        g_test_message("%s", one->content);
        assert_refused(put_file(one->name, quoted(one->content)), (CorpusSettings){.text = one->text}, one->outcome);
    }
}

static void test_csv_as_it_is_saved(void)
{
    static const char *const contents[] = {
        "id,title\n1,'Né, one'\n2,two\n",
        "\xef\xbb\xbftitle,id\r\n'Né, one',1\r\ntwo,2",
        "id;title\r1;Né, one\r2;two\r",
        "id\ttitle\n1\tNé, one\n2\ttwo\n",
        "id|title\n1|Né, one\n2|two\n",
        "'id','title'\n'1','Né, one'\n'2','two'\n",
        "id, title\n1, 'Né, one'\n2, two\n",
        "'id', 'title'\n'1', 'Né, one'\n'2', 'two'\n",
        "ID ,TITLE\u00a0\n1,'Né, one'\n2,two\n",
        "\n\nid,title\n\n1,'Né, one'\n  \n,\n2,two\n,\n\n",
        "Films of the year\n\nid,title\n1,'Né, one'\n2,two\n",
        "Films,\nid,title\n1,'Né, one'\n2,two\n",
        "Saved,today\nBy,hand\n\nid,title\n1,'Né, one'\n2,two\n",
        "sep=;\nid;title\n1;Né, one\n2;two\n",
        ",title\n0,'Né, one'\n1,two\n",
        "id,title,\n1,'Né, one',\n2,two\n",
        "id,title\n1,'Né, one',\n2,two,\n",
        "n,n,title\n1,1,'Né, one'\nn,n,title\n2,2,two\n",
        "\ufeffid,title\n1,'Né, one'\n\ufeffid,title\n2,two\n",
        "\ufeff'title','id'\n'Né, one',1\n\ufeff'title','id'\ntwo,2\n",
        "title\n'Né, one'\ntwo\n",
        "title\nNé, one\ntwo\n",
        "Films\n\ntitle\nNé, one\ntwo\n",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(contents); i++)
        check_read(&(Case){"a.csv", contents[i], "title", "Né, one|two"}, 1);
}

static void test_headers_in_two_orders(void)
{
    assert_refused(put_file("a.csv", "id,text\n1,one\ntext,id\ntwo,2\n"), defaults,
                   "a.csv:3: this row is the header in another order");
    assert_rows(put_file("a.csv", "0,1\n1,0\n"), (CorpusSettings){.text = "{0}{1}"}, "10", "{}");
}

static void test_csv_cells(void)
{
    static const Case cases[] = {
        {"a.CSV", "id,text\n1,'a ''b''\r\n\r\nc'\n2, kept \n3,5' nails\n", NULL, "a 'b'\n\nc| kept |5' nails"},
        {"a.csv", "name\none, two\nthree\n", NULL, "one, two|three"},
        {"a.csv", "sep=,\nname\none\n\ntwo\n", NULL, "one|two"},
        {"a.csv", "name\na;<|endoftext|>\nb<|endoftext|>\nc<|endoftext|>\n", NULL, "a;$|b$|c$"},
        {"a.csv", "text\na;\nb;\n", NULL, "a;|b;"},
        {"a.csv", ",name\n0,one\n1,two\n", NULL, "one|two"},
        {"a.csv", "q;a.b\n007;1,50\n", "{q} {a.b}", "007 1,50"},
        {"a.csv", "kind,text\ntext,one\n", NULL, "one"},
        {"a.csv", "text\ntext\none\n", NULL, "text|one"},
    };

    CHECK_READ(cases);
    assert_rows(put_file("a.csv", "Films\n\nid,text\n1,one\n2,\n,\nid,text\n3,x\n"), defaults, "one",
                "{'rows_read': 7, 'rows_kept': 1, 'rows_dropped': {'blank': 3, 'no_target': 1, 'header': 2}}");
    assert_rows(put_file("a.csv", "no header here\ntwo\n"), defaults, "two", "{'assumed_header': 'no header here'}");
    assert_rows(put_file("a.csv", "id,text\n"), defaults, "", "{'rows_read': 0}");
    assert_rows(put_file("a.csv", ""), defaults, "", "{'rows_read': 0}");
}

static void test_tsv_quotes(void)
{
    static const Case cases[] = {
        {"a.tsv", "id\ttext\n1\t'One, he said.\n2\tTwo 'too'.'\n3\t'Three'\n", NULL,
         "'One, he said.|Two 'too'.'|'Three'"},
        {"a.tsv", "id\ttext\n1\t'One'\n2\t'Two' it is\n", NULL, "'One'|'Two' it is"},
        {"a.tsv", "id\ttext\n1\t'One'\n2\ttwo\n", NULL, "'One'|two"},
        {"a.tsv", "id\ttext\n1\t'One\n2\ttwo\n", NULL, "'One|two"},
        {"a.tsv", "id\ttext\n1\t'a ''b'''\n2\t'two'\n", NULL, "a 'b'|two"},
        {"a.tsv", "id\ttext\n1\t'a\tb'\n", NULL, "a\tb"},
        {"a.tsv", "id\ttext\n1\t'a\nb'\n", NULL, "a\nb"},
        {"a.tsv", "'id'\t'text'\n1\t'One\n2\ttwo'\n", NULL, "One\n2\ttwo"},
        {"a.tsv", "text\none\n''\ntwo\n", NULL, "one|two"},
        {"a.tsv", "id\tnote\ttext\n\t\tone, two\n", NULL, "one, two"},
    };

    CHECK_READ(cases);
}

static void test_broken_tables(void)
{
    static const Case cases[] = {
        {"a.csv", "id,text\n1,'a\nb'\n2,c, d\n", NULL,
         "a.csv:4: this row has 3 cells, but the header on line 1 names 2"},
        {"a.csv", "id,text\n1,ok\nrest\n", NULL, "a.csv:3: this row has 1 cell,"},
        {"a.csv", "id,text,note\n1,one, two,\n2,three,\n", NULL, "a.csv:2: this row has 4 cells"},
        {"a.csv", "text\none,1\ntwo,0\n", NULL, "a.csv:2: this row has 2 cells"},
        {"a.csv", "id,text\n1,ok\n2,'open\n3,more\n", NULL, "a.csv:3: a quote in this row is never closed"},
        {"a.csv", "id,text\n1,'open\n2,'two'\n", NULL,
         "a.csv:2: a cell in quotes goes on after its closing quote, on line 3"},
        {"a.csv", "text,text\none,two\n", NULL, "a.csv:1: two columns are named 'text'"},
        {"a.csv", "Text,TEXT\none,two\n", NULL, "could be 'Text' or 'TEXT'"},
        {"a.csv", "id;title\n1;one\n", "titel",
         "a.csv:2: there is no column 'titel' for data.text; this row has: id, title"},
        {"a.csv", "id,kind,body\n1,text,one\n2,text,two\n", NULL, "this row has: id, kind, body"},
        {"a.csv", "Films\n\nid,title\n1,one\n2,two\n", NULL, "this row has: id, title"},
        {"a.csv", "All films\n\ntitle\none\n", NULL,
         "a.csv:1: this may be the header, or a title above the one on line 3"},
        {"a.csv", "Films,\n,\nid,title\n1,one\n", NULL, "this row has: id, title"},
        {"a.csv", "id,text\n1,ok\n2,caf\xe9 au lait\n", NULL, "a.csv:3: the byte 0xE9 is not UTF-8"},
        {"a.tsv", "id\ttext\n1\t'One\n2\ttwo'\n", NULL,
         "a.tsv:2: a quote here may be text, or may join the next lines into one cell; set data.quoting"},
        {"a.tsv", "id\ttext\n1\tone\ttwo\n", NULL, "a.tsv:2: this row has 3 cells"},
    };

    CHECK_REFUSED(cases);
}

/* `fields` are those of `data`, in flow style. */
static CorpusSettings stating(const char *fields)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *yaml = g_strdup_printf("{apiVersion: spin/v1, kind: SyncSet, metadata: {name: a}, spec: {train: "
                                            "{model: {config: {}}, data: {train: t, %s}}}}",
                                            fields);
    SyncSet *set = syncset_from_yaml(yaml, "/", &error);

    g_assert_no_error(error);
    g_test_queue_destroy((GDestroyNotify)syncset_free, set);
    return (CorpusSettings){.text = set->train->data.text, .table = &set->train->data.table};
}

static void test_stated_dialects(void)
{
    static const struct {
        const char *name, *content, *fields, *rows;
    } cases[] = {
        {"a.csv", "id:text\n1:a, b\n2:'c:d'\n", "delimiter: ':'", "a, b|c:d"},
        {"a.csv", "Films\n\nid text\n1 'a b'\n", "sep: ' '", "a b"},
        {"a.csv", "id\ttext\n1\ta,b\n", "delimiter: '\\t'", "a,b"},
        {"a.csv", "id\ttext\n1\ta,b\n", "delimiter: \"\\t\"", "a,b"},
        {"a.csv", "a,b\n1,2\n3,4\n", "delimiter: ';'", "1,2|3,4"},
        {"a.csv", "id,text\n1,'open\n2,'two' it is\n", "quoting: none", "'open|'two' it is"},
        {"a.tsv", "id\ttext\n1\t'One\n2\ttwo'\n", "quoting: none", "'One|two'"},
        {"a.tsv", "id\ttext\n1\t'One\n2\ttwo'\n", "quoting: minimal", "One\n2\ttwo"},
        {"a.tsv", "id\ttext\n1\t'One'\n", "quoting: minimal", "One"},
        {"a.csv", "All films\n\ntitle\none\n", "skiprows: 2", "one"},
        {"a.csv", "All films\n\ntitle\none\n", "skiprows: 0", "title|one"},
        {"a.csv", "'5 inch,text,x\r\n\r\nid;text\r\n1;a,b\r\n", "skiprows: 1", "a,b"},
        {"a.tsv", "'open\nid\ttext\n1\t'a\tb'\n", "skiprows: 1", "a\tb"},
        {"a.csv", "text\none\n", "skiprows: 5", ""},
        {"a.csv", "1;a,b,c\n2;two\n", "column_names: [id, text]", "a,b,c|two"},
        {"a.csv", "sep=;\n\n1; one\n2;two\n", "names: [id, text]", " one|two"},
        {"a.csv", "a,b\n1,one\n", "column_names: [id, text], skiprows: 1", "one"},
        {"a.csv", "1, one\n2, 'a,b'\n3, ' three'\n", "column_names: [id, text]", "one|a,b| three"},
        {"a.csv", "1; 'a; b'\n2; two\n", "column_names: [id, text]", "a; b|two"},
        {"a.csv", "id, text\n1, one\n", "column_names: [id, text]", "one"},
        {"a.csv", "1;yes, please\n2;no\n", "column_names: [id, text]", "yes, please|no"},
        {"a.csv", "one, two \nthree, four\n", "column_names: [line]", "one, two |three, four"},
        {"a.csv", "one, two\nthree, four\nfive, six\n", "column_names: [line]", "one, two|three, four|five, six"},
        {"a.tsv", "'One' it is\t1\n'Two'\t2\n", "column_names: [text, id]", "'One' it is|'Two'"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("%s", cases[i].content);
        assert_rows(put_file(cases[i].name, quoted(cases[i].content)), stating(cases[i].fields), quoted(cases[i].rows),
                    "{}");
    }
    assert_rows(put_file("a.csv", "Films\n\nname\none\n"), stating("skiprows: 2"), "one",
                "{'rows_read': 3, 'rows_dropped': {'blank': 1, 'header': 1}, 'assumed_header': null}");
    assert_refused(put_file("a.csv", "1,one\n"), stating("column_names: [id, kind, text]"),
                   "a.csv:1: this row has 2 cells, but data.column_names names 3");
    assert_refused(put_file("a.csv", "text\none\nt,wo\n"), stating("delimiter: ','"), "a.csv:3: this row has 2 cells");
}

static void test_json_as_it_is_saved(void)
{
    static const char *const contents[] = {
        "[{'text':'a]}\\\\'},{'text':'two'}]",
        "\xef\xbb\xbf[\r\n  {\r\n    'text': 'a]}\\\\',\r\n    'n': NaN\r\n  },\r\n  {'Text': 'two'},\r\n]\r\n\r\n",
        "['a]}\\\\', null, 'two']",
        "{'v': 1.0, 'tags': ['x'], 'no': [], 'by': {'a': [{}]}, 'rows': [{'text': 'a]}\\\\'}, {'text': 'two'}]}",
        "{'text': 'a]}\\\\', 'turns': [{'text': 'no'}]}\n{'text': 'two'}\n",
        "{\n 'text': 'a]}\\\\'\n}{\n 'text': 'two'\n}",
        "[{'text': 'a]}\\\\'}]\n[]\n[{'text': 'two'}]",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(contents); i++)
        check_read(&(Case){"a.json", contents[i], NULL, "a]}\\|two"}, 1);

    const char *path =
        put_file("a.json", quoted("{'train': [{'text': 'one'}],\n 'test': [{'text': 'two'}], 'more': ['three']}"));

    assert_refused(path, defaults,
                   "a.json:2: there are records under several keys (train, test); name one in data.field");
    assert_rows(path, (CorpusSettings){.field = "test"}, "two", "{'rows_read': 1}");
    assert_rows(path, (CorpusSettings){.field = "more"}, "three", "{}");
    assert_refused(path, (CorpusSettings){.field = "dev"},
                   "no list 'dev' for data.field; the lists are: train, test, more");
    assert_rows(put_file("a.json", quoted("{'text': 'alone'}")), defaults, "alone", "{}");
}

static void test_broken_json(void)
{
    static const Case cases[] = {
        {"a.json", "[{'text': 'ok'},\n{'text': 'ok'}", NULL, "a.json:2: bad JSON: the file is cut short"},
        {"a.json", "[{'text': 'ok'},\n{'text':\n 'ok'", NULL, "a.json:2: bad JSON: what begins here is not closed"},
        {"a.json", "{'rows': [{'text': 'ok'}]", NULL, "cut short"},
        {"a.json", "[{'text': 'ok'}\n{'text': 'ok'}]", NULL, "a.json:2: bad JSON"},
        {"a.json", "[{'text': 'ok'},,{'text': 'ok'}]", NULL, "where a record should be"},
        {"a.json", "[{'text': 'ok'},\n{'text': 'open},\n{'text': 'ok'}]", NULL,
         "a.json:2: bad JSON: a string is not closed"},
        {"a.json", "[{'text': 'ok'},\n{'id': 1\n 'text': 'ok'}]", NULL, "a.json:3: record 2: bad JSON"},
        {"a.json", "[{'text': 'ok'}, {'id': 1}]", NULL, "a.json:1: record 2: there is no column 'text'"},
        {"a.json", "[['ok']]", NULL, "a record must be an object"},
        {"a.json", "// films\n[]", NULL, "a.json:1: bad JSON"},
        {"a.json", "[{'text': 'ok'}]\nrest", NULL, "a.json:2: bad JSON"},
        {"a.json", "{text: 'ok'}", NULL, "a key in double quotes"},
        {"a.json", "{'text': {'0': 'one', '1': 'two'}}", NULL, "orient='records'"},
    };

    CHECK_REFUSED(cases);
}

static void append_gzipped(GString *file, const char *text, size_t bytes)
{
    g_autoptr(GZlibCompressor) gzip = g_zlib_compressor_new(G_ZLIB_COMPRESSOR_FORMAT_GZIP, 1);
    size_t room = bytes + 1024, taken, made;
    g_autofree char *packed = g_malloc(room);

    g_assert_cmpint(g_converter_convert(G_CONVERTER(gzip), text, bytes, packed, room, G_CONVERTER_INPUT_AT_END, &taken,
                                        &made, NULL),
                    ==, G_CONVERTER_FINISHED);
    g_string_append_len(file, packed, (gssize)made);
}

/* Several chunks of random rows, so that every kind of byte meets the end of one. */
static void test_large_files_plain_and_gzipped(void)
{
    static const struct {
        const char *name, *head, *before, *quote, *line_end, *after, *tail;
    } formats[] = {
        {"a.csv", "id,text\r\n", "1,'", "''", "\r\n", "'\r\n", ""},
        {"a.tsv", "id\ttext\n", "1\t'", "''", "\n", "'\n", ""},
        {"a.jsonl", "", "{'text':'", "\\'", "\\n", "'}\n", ""},
        {"a.json", "{'rows':[", "{'text':'", "\\'", "\\n", "'},", "null]}"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        const char *pieces[][2] = {
            {"é", "é"}, {"]}", "]}"}, {",", ","}, {formats[i].quote, "'"}, {formats[i].line_end, "\n"}};
        g_autoptr(GRand) random = g_rand_new_with_seed(i);
        g_autoptr(GString) content = g_string_new(formats[i].head), expected = g_string_new(NULL);
        g_autoptr(GString) packed = g_string_new(NULL);

        while (content->len < 3 * (size_t)TEXT_CHUNK_BYTES) {
            g_string_append_printf(content, "%sab", formats[i].before);
            g_string_append(expected, expected->len ? "|ab" : "ab");
            for (int count = g_rand_int_range(random, 0, 30); count > 0; count--) {
                const char **piece = pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))];

                g_string_append(content, piece[0]);
                g_string_append(expected, piece[1]);
            }
            g_string_append(content, formats[i].after);
        }
        g_string_append(content, formats[i].tail);

        const char *text = quoted(content->str);
        g_autofree char *packed_name = g_strconcat(formats[i].name, ".GZ", NULL);

        append_gzipped(packed, text, 1001);
        append_gzipped(packed, text + 1001, content->len - 1001);
        assert_rows(put_file(formats[i].name, text), defaults, quoted(expected->str), "{}");
        assert_rows(put_bytes(packed_name, packed->str, packed->len), defaults, quoted(expected->str), "{}");
    }
}

static void test_gzip(void)
{
    g_autoptr(GString) packed = g_string_new(NULL);

    append_gzipped(packed, "one\ntwo\n", 8);
    assert_rows(put_bytes("a.txt", packed->str, packed->len), defaults, "one|two", "{}");
    assert_rows(put_bytes("padded.gz", packed->str, packed->len + 1), defaults, "one|two", "{}");
    assert_rows(put_file("unpacked.txt.gz", "one\ntwo\n"), defaults, "one|two", "{}");
    for (size_t bytes = 2; bytes < packed->len; bytes++)
        assert_refused(put_bytes("a.gz", packed->str, bytes), defaults, "a.gz: its gzip data is cut short");
    packed->str[packed->len - 6] ^= 1;
    assert_refused(put_bytes("a.gz", packed->str, packed->len), defaults, "a.gz: its gzip data is damaged");
}

static void test_limits(void)
{
    g_autoptr(GString) lines = g_string_new(NULL);

    while (lines->len <= TEXT_MAX_LINE_BYTES)
        g_string_append_printf(lines, "%4000d\n", 1);

    g_autofree char *csv = g_strconcat("id,text\n1,\"", lines->str, NULL),
                    *json = g_strconcat("[\n{", lines->str, NULL);

    assert_refused(put_file("a.csv", csv), defaults, "a.csv:2: this row is longer than the limit of 16 MiB");
    assert_refused(put_file("a.json", json), defaults,
                   "a.json:2: this record is not closed within the limit of 16 MiB");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/formats/csv-as-it-is-saved", test_csv_as_it_is_saved);
    g_test_add_func("/formats/csv-cells", test_csv_cells);
    g_test_add_func("/formats/headers-in-two-orders", test_headers_in_two_orders);
    g_test_add_func("/formats/tsv-quotes", test_tsv_quotes);
    g_test_add_func("/formats/broken-tables", test_broken_tables);
    g_test_add_func("/formats/stated-dialects", test_stated_dialects);
    g_test_add_func("/formats/json-as-it-is-saved", test_json_as_it_is_saved);
    g_test_add_func("/formats/broken-json", test_broken_json);
    g_test_add_func("/formats/large-files-plain-and-gzipped", test_large_files_plain_and_gzipped);
    g_test_add_func("/formats/gzip", test_gzip);
    g_test_add_func("/formats/limits", test_limits);
    return g_test_run();
}
