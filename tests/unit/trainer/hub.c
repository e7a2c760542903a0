#include "trainer/hub/hub.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/unit/trainer/data_scratch.h"
#include "tests/unit/trainer/support/fake_hub.h"
#include "trainer/hub/progress.h"

#define REPO "org/model"
#define CACHED "hf/hub/models--org--model/"
/* What `git hash-object` and `sha256sum` give. */
#define SMALL "hello\n"
#define SMALL_CHECKSUM "ce013625030ba8dba906f756967f9e9ca394464a"
#define LARGE "abcdefghijklmnopqrstuvwxyz"
#define LARGE_CHECKSUM "71c480df93d6ae2f1efad1447c66c9525e316218cf51fc8d9ed832f2daf18b73"
#define PARTIAL CACHED "blobs/" LARGE_CHECKSUM ".incomplete"

static GPtrArray *notes;

static const char *start(void)
{
    fake_hub_start();
    g_ptr_array_set_size(notes, 0);
    fake_hub_put(REPO, "a.json", SMALL);
    return fake_hub_put(REPO, "a.bin", LARGE);
}

static const char *text_of(const char *path)
{
    char *text;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    g_test_queue_free(text);
    return text;
}

/* The file's text, as one run of a program gets it. */
static const char *fetch(const char *id, const char *revision, const char *name, GError **error)
{
    HubSettings *settings = hub_settings_from_environment(error);

    if (!settings)
        return NULL;
    settings->first_retry_ms = 1;

    g_autoptr(Hub) hub = hub_new(settings, notes);
    HubRepo *repo = hub_open(hub, HUB_MODEL, id, revision, error);
    g_autofree char *path = repo ? hub_repo_fetch(repo, name, error) : NULL;

    if (!path)
        return NULL;
    json_decref(hub_finish(hub));
    return text_of(path);
}

static void assert_fetches(const char *revision, const char *name, const char *expected)
{
    g_autoptr(GError) error = NULL;
    const char *text = fetch(REPO, revision, name, &error);

    g_assert_no_error(error);
    g_assert_cmpstr(text, ==, expected);
}

static void assert_fails(const char *id, const char *revision, const char *name, SpinError code, const char *words)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(fetch(id, revision, name, &error));
    g_assert_null(strstr(error->message, FAKE_TOKEN));
    assert_refusal(&error, code, words);
}

static const char *in_snapshot(const char *commit, const char *name)
{
    g_autofree char *path = g_build_filename(CACHED "snapshots", commit, name, NULL);

    return in_scratch(path);
}

/* As huggingface_hub leaves it after downloading one file. It runs first, since a library stays loaded. */
static void test_cache_of_another_tool(void)
{
    const char *commit = start();

    put_file(CACHED "refs/main", commit);
    put_file(CACHED "blobs/" LARGE_CHECKSUM, LARGE);
    g_assert_no_errno(symlink("../../blobs/" LARGE_CHECKSUM, in_snapshot(commit, "a.bin")));
    g_setenv("HF_HUB_OFFLINE", "True", true);
    assert_fetches(NULL, "a.bin", LARGE);
    assert_fails(REPO, NULL, "a.json", SPIN_ERROR_INPUT, "copy of org/model has no a.json");
    assert_fails(REPO, "v2", "a.bin", SPIN_ERROR_INPUT, "org/model at v2 is not in the cache");
    g_assert_cmpint(fake_hub_count(""), ==, 0);
    g_assert_null(dlopen("libcurl.so.4", RTLD_LAZY | RTLD_NOLOAD));

    g_unsetenv("HF_HUB_OFFLINE");
    assert_fetches(NULL, "a.bin", LARGE);
    g_assert_cmpint(fake_hub_count("resolve"), ==, 0);
}

static void test_layout(void)
{
    start();
    fake_hub_put(REPO, "empty", "");

    const char *commit = fake_hub_put(REPO, "deep/er/50% #1?.json", SMALL);

    assert_fetches(NULL, "deep/er/50% #1?.json", SMALL);
    assert_fetches(NULL, "a.bin", LARGE);
    assert_fetches(NULL, "a.json", SMALL);
    assert_fetches(NULL, "empty", "");

    g_autofree char *link = g_file_read_link(in_snapshot(commit, "deep/er/50% #1?.json"), NULL);

    g_assert_cmpstr(link, ==, "../../../../blobs/" SMALL_CHECKSUM);
    g_assert_cmpstr(text_of(in_scratch(CACHED "blobs/" LARGE_CHECKSUM)), ==, LARGE);
    g_assert_cmpstr(text_of(in_scratch(CACHED "refs/main")), ==, commit);
    g_assert_cmpint(fake_hub_count("/tree/"), ==, 2);
    g_assert_cmpint(fake_hub_count("/resolve/"), ==, 2);

    g_assert_no_errno(truncate(in_scratch(CACHED "blobs/" LARGE_CHECKSUM), 3));
    assert_fetches(NULL, "a.bin", LARGE);
}

static void test_revisions(void)
{
    const char *first = start();

    fake_hub_tag(REPO, "refs/pr/1");
    assert_fetches(NULL, "a.json", SMALL);
    fake_hub_put(REPO, "a.json", "newer");
    assert_fetches("refs/pr/1", "a.json", SMALL);
    g_assert_cmpstr(text_of(in_scratch(CACHED "refs/refs/pr/1")), ==, first);

    fake_hub_plan((Mishap){"a.json", 1, "403 No\r\nX-Error-Message: Come back later"});
    assert_fails(REPO, NULL, "a.json", SPIN_ERROR_INPUT, "org/model/a.json with HTTP 403: Come back later");
    g_assert_cmpstr(text_of(in_scratch(CACHED "refs/main")), ==, first);
    assert_fetches(NULL, "a.json", "newer");

    fake_hub_forget_requests();
    assert_fetches(first, "a.json", SMALL);
    g_assert_cmpint(fake_hub_count(""), ==, 0);
    assert_fails(REPO, "mian", "a.json", SPIN_ERROR_INPUT, "org/model has no branch, tag or commit 'mian'");
    assert_fails(REPO, SMALL_CHECKSUM, "a.json", SPIN_ERROR_INPUT, "has no branch, tag or commit");
    fake_hub_plan((Mishap){"/revision/", 1, "404 Not Found"});
    assert_fails(REPO, "mian", "a.json", SPIN_ERROR_INPUT, "with a revision 'mian'");
}

static void test_without_the_hub(void)
{
    start();
    assert_fetches(NULL, "a.json", SMALL);
    g_setenv("HF_ENDPOINT", fake_hub_dead_url(), true);
    assert_fetches(NULL, "a.json", SMALL);
    g_assert_cmpuint(notes->len, ==, 1);
    g_assert_nonnull(strstr(notes->pdata[0], "using the cache's copy"));
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "org/model/a.bin is not in the cache");
    assert_fails("org/other", NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "cannot ask the Hub about org/other: 127.0.0.1:");

    g_setenv("http_proxy", fake_hub_url(), true);
    assert_fetches(NULL, "a.json", SMALL);
    g_assert_cmpint(fake_hub_count("/revision/"), ==, 2);
    g_setenv("HF_HUB_OFFLINE", "1", true);
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_INPUT, "is not in the cache, and HF_HUB_OFFLINE is set");
}

static void test_refusals(void)
{
    start();
    fake_hub_put("org/secret", "a.json", SMALL);
    fake_hub_hide("org/secret");
    fake_hub_gate(REPO);
    assert_fails("org/modle", NULL, "a.json", SPIN_ERROR_INPUT, "no model 'org/modle'; check the spelling, or set HF_");
    assert_fails("org/secret", NULL, "a.json", SPIN_ERROR_INPUT, "set HF_TOKEN if it is private");
    assert_fails(REPO, NULL, "a.json", SPIN_ERROR_INPUT, "org/model is gated; ask for access");
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_INPUT, "org/model is gated; ask for access");
    g_setenv("HF_TOKEN", "hf_another", true);
    assert_fails(REPO, NULL, "a.json", SPIN_ERROR_INPUT, "your token has no access");
    assert_fails("org/secret", NULL, "a.json", SPIN_ERROR_INPUT, "does not accept your token");
    g_setenv("HF_TOKEN", FAKE_TOKEN, true);
    assert_fails("org/modle", NULL, "a.json", SPIN_ERROR_INPUT, "no model 'org/modle' that your token may read");
    g_assert_cmpstr(fetch("org/secret", NULL, "a.json", NULL), ==, SMALL);
    assert_fetches(NULL, "a.bin", LARGE);
}

static void test_token(void)
{
    const char *commit = start();
    g_autofree char *moved = g_strdup_printf("307 Moved\r\nLocation: /" REPO "/resolve/%s/a.bin?moved", commit);
    g_autofree char *elsewhere = g_strdup_printf("200 OK\r\nLink: <%s/next>; rel=\"next\"", fake_hub_url());

    put_file("hf/token", " " FAKE_TOKEN "\r\n");
    fake_hub_gate(REPO);
    fake_hub_plan((Mishap){"/resolve/", 1, moved});
    assert_fetches(NULL, "a.bin", LARGE);
    g_assert_cmpint(fake_hub_count("a.bin from 0 token"), ==, 2);
    g_assert_cmpint(fake_hub_count("store /" LARGE_CHECKSUM "/a.bin from 0 anonymous"), ==, 1);

    /* Through a proxy, the endpoint is another address than that of the list's second page. */
    g_setenv("HF_ENDPOINT", fake_hub_dead_url(), true);
    g_setenv("http_proxy", fake_hub_url(), true);
    fake_hub_put(REPO, "new", SMALL);
    fake_hub_plan((Mishap){"/tree/", 1, elsewhere, "[]"});
    fake_hub_plan((Mishap){"/next", 1, "200 OK", "[]"});
    assert_fails(REPO, NULL, "new", SPIN_ERROR_INPUT, "has no new");
    g_assert_cmpint(fake_hub_count("/next from 0 anonymous"), ==, 1);

    g_setenv("HF_TOKEN", FAKE_TOKEN "\nX-Other: header", true);
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_INPUT, "HF_TOKEN must hold one token");
}

static void test_settings(void)
{
    start();
    g_unsetenv("HF_HOME");
    g_setenv("XDG_CACHE_HOME", in_scratch("xdg"), true);
    g_setenv("HF_ENDPOINT", "https://mirror.example/hub/", true);
    g_setenv("HF_TOKEN", "", true);
    g_setenv("HF_TOKEN_PATH", put_file("elsewhere", "hf_1\n"), true);

    g_autoptr(HubSettings) first = hub_settings_from_environment(NULL);

    g_assert_cmpstr(first->cache, ==, in_scratch("xdg/huggingface/hub"));
    g_assert_cmpstr(first->endpoint, ==, "https://mirror.example/hub");
    g_assert_cmpstr(first->token, ==, "hf_1");
    g_setenv("HF_HUB_CACHE", "~/models", true);
    g_setenv("HF_HUB_OFFLINE", "0", true);
    g_setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes", true);

    g_autoptr(HubSettings) second = hub_settings_from_environment(NULL);
    g_autofree char *models = g_build_filename(g_get_home_dir(), "models", NULL);
    g_autoptr(GError) error = NULL;

    g_assert_cmpstr(second->cache, ==, models);
    g_assert_false(second->offline);
    g_assert_null(second->token);
    g_setenv("HF_ENDPOINT", "mirror.example", true);
    g_assert_null(hub_settings_from_environment(&error));
    assert_refusal(&error, SPIN_ERROR_INPUT, "HF_ENDPOINT must be an address");
}

static void test_retries(void)
{
    const char *commit = start();

    fake_hub_plan((Mishap){"/revision/", 5, "503 Busy"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "answers HTTP 503");
    fake_hub_plan((Mishap){"/revision/", 1, "429 Slow\r\nRateLimit: \"api\";r=0;t=301"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "too many requests");
    fake_hub_plan((Mishap){"/revision/", 1, "429 Slow\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "too many requests");
    g_assert_cmpint(fake_hub_count("/revision/"), ==, 7);

    int64_t began_us = g_get_monotonic_time();

    fake_hub_plan((Mishap){"/revision/", 1, "429 Slow\r\nRetry-After: 1"});
    fake_hub_plan((Mishap){"/tree/", 2, .cut_after = 20});
    fake_hub_plan((Mishap){"store", 4, "500 Oops", "this is not the file"});
    assert_fetches(NULL, "a.bin", LARGE);
    g_assert_cmpint(g_get_monotonic_time() - began_us, >=, G_USEC_PER_SEC);

    g_setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", true);
    fake_hub_plan((Mishap){"a.json", 1, .stays_silent = true});
    assert_fetches(commit, "a.json", SMALL);
}

static void test_resuming(void)
{
    start();
    fake_hub_plan((Mishap){"store", 1, .cut_after = 10});
    fake_hub_plan((Mishap){"store", 4, "503 Busy"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "cannot download org/model/a.bin");
    g_assert_cmpstr(text_of(in_scratch(PARTIAL)), ==, "abcdefghij");

    /* More breaks than a download that stood still would outlast. */
    fake_hub_forget_requests();
    fake_hub_plan((Mishap){"store", 1, .ignores_range = true, .cut_after = 4});
    fake_hub_plan((Mishap){"store", 7, .cut_after = 2});
    assert_fetches(NULL, "a.bin", LARGE);
    g_assert_cmpint(fake_hub_count("from 0 "), ==, 1);
    g_assert_cmpint(fake_hub_count("store /" LARGE_CHECKSUM "/a.bin from 24 "), ==, 1);
    g_assert_cmpint(file_size(in_scratch(PARTIAL)), ==, -1);
}

static void test_break_after_the_last_byte(void)
{
    start();
    fake_hub_plan((Mishap){"store", 1, "200 OK\r\nTransfer-Encoding: chunked", "1a\r\n" LARGE "\r\n"});
    assert_fetches(NULL, "a.bin", LARGE);
    g_assert_cmpint(fake_hub_count("store /"), ==, 1);
}

static void test_verifying(void)
{
    const char *commit = start();

    fake_hub_plan((Mishap){"store", 2, .alters = true});
    fake_hub_plan((Mishap){"a.json", 2, .alters = true});
    fake_hub_plan((Mishap){"a.json", 1, "200 OK", "<html>Sign in to the guest network</html>"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_DAMAGED, "without the checksum that the Hub lists");
    assert_fails(REPO, NULL, "a.json", SPIN_ERROR_DAMAGED, "without the checksum that the Hub lists");
    assert_fails(REPO, NULL, "a.json", SPIN_ERROR_DAMAGED, "sends more than its 6 bytes");
    g_assert_cmpint(file_size(in_snapshot(commit, "a.bin")), ==, -1);
    g_assert_cmpint(file_size(in_scratch(CACHED "blobs/" LARGE_CHECKSUM)), ==, -1);

    put_file(PARTIAL, "left by a crash");
    assert_fetches(NULL, "a.bin", LARGE);
}

static void assert_listing_fails(const char *name, const char *checksum, const char *size, SpinError code,
                                 const char *words)
{
    g_autofree char *listing = g_strdup_printf("[{'type': 'file', 'path': '%s', 'oid': '" SMALL_CHECKSUM
                                               "', 'size': %s, 'lfs': {'oid': '%s'}}]",
                                               name, size, checksum);

    fake_hub_plan((Mishap){"/tree/", 1, "200 OK", quoted(listing)});
    assert_fails(REPO, NULL, "a.bin", code, words);
}

static void test_bad_answers(void)
{
    static const char *const names[] = {"../../../x", "a/../../x", "/x", "a//x", "./x", "a/", ""};
    g_autofree char *to_file = g_strconcat("302 Found\r\nLocation: file://", put_file("local", LARGE), NULL);

    start();
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        assert_listing_fails(names[i], LARGE_CHECKSUM, "1", SPIN_ERROR_DAMAGED, "with a bad name, size or checksum");
    assert_listing_fails("a.bin", "../../x", "1", SPIN_ERROR_DAMAGED, "with a bad name, size or checksum");
    assert_listing_fails("a.bin", LARGE_CHECKSUM, "-1", SPIN_ERROR_DAMAGED, "with a bad name, size or checksum");
    fake_hub_plan((Mishap){"/revision/", 1, "200 OK", quoted("{'sha': '../../x'}")});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "is not one that the Hub gives");
    fake_hub_plan((Mishap){"/revision/", 1, "200 OK", "<html>"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_UNREACHABLE, "check HF_ENDPOINT");
    assert_fails(REPO, "../../x", "a.bin", SPIN_ERROR_INPUT, "is not a branch, tag or commit");
    assert_fails("org/../x", NULL, "a.bin", SPIN_ERROR_INPUT, "is not an id on the Hub");

    fake_hub_plan((Mishap){"a.bin", 1, to_file});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_DAMAGED, "an address that is not HTTPS");
    fake_hub_plan((Mishap){"/tree/", 1, "200 OK\r\nLink: <no-scheme>; rel=next", "[]"});
    fake_hub_put(REPO, "newer", SMALL);
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_DAMAGED, "an address that is not HTTPS");
    fake_hub_plan((Mishap){"a.bin", 11, "302 Found\r\nLocation: a.bin"});
    assert_fails(REPO, NULL, "a.bin", SPIN_ERROR_DAMAGED, "redirects more than 10 times");
    fake_hub_put(REPO, "new", SMALL);
    assert_listing_fails("a.bin", LARGE_CHECKSUM, "4000000000000000000", SPIN_ERROR_SYSTEM, "a.bin needs 4.0");
}

static Fd others_lock = -1;

static void finish_as_the_other_program(const HubProgress *progress)
{
    if (progress && progress->delay && strstr(progress->delay, "another program")) {
        put_file(CACHED "blobs/" LARGE_CHECKSUM, LARGE);
        g_assert_no_errno(flock(others_lock, LOCK_UN));
    }
}

static void test_lock(void)
{
    start();

    g_auto(Fd) lock = others_lock =
        open(put_file("hf/hub/.locks/models--org--model/" LARGE_CHECKSUM ".lock", ""), O_RDWR);

    g_assert_no_errno(flock(lock, LOCK_EX));
    hub_watch(finish_as_the_other_program);
    assert_fetches(NULL, "a.bin", LARGE);
    hub_watch(NULL);
    g_assert_cmpint(fake_hub_count("a.bin"), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    notes = g_ptr_array_new_with_free_func(g_free);
    g_test_add_func("/hub/cache-of-another-tool", test_cache_of_another_tool);
    g_test_add_func("/hub/layout", test_layout);
    g_test_add_func("/hub/revisions", test_revisions);
    g_test_add_func("/hub/without-the-hub", test_without_the_hub);
    g_test_add_func("/hub/refusals", test_refusals);
    g_test_add_func("/hub/token", test_token);
    g_test_add_func("/hub/settings", test_settings);
    g_test_add_func("/hub/retries", test_retries);
    g_test_add_func("/hub/resuming", test_resuming);
    g_test_add_func("/hub/break-after-the-last-byte", test_break_after_the_last_byte);
    g_test_add_func("/hub/verifying", test_verifying);
    g_test_add_func("/hub/bad-answers", test_bad_answers);
    g_test_add_func("/hub/lock", test_lock);
    return g_test_run();
}
