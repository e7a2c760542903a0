#include "trainer/export/tokenizer_folder.h"

#include "trainer/export/adapter_folder.h"
#include "trainer/tokenizer/vocab_file.h"

static bool fetch_all(const ModelFolder *folder, const char *const *names, GError **error)
{
    for (; *names; names++)
        if (!model_folder_fetch(folder, *names, error))
            return false;
    return true;
}

/* Most jobs need none of these, so a cache that lacks one is no reason to stop. */
static void fetch_extras(const ModelFolder *folder, const char *const *names, const char *what, GPtrArray *notes)
{
    g_autoptr(GError) fault = NULL;

    if (!fetch_all(folder, names, &fault))
        g_ptr_array_add(notes, g_strdup_printf("the results will lack %s: %s", what, fault->message));
}

bool tokenizer_folder_has_one(const ModelFolder *folder)
{
    return model_folder_has(folder, TOKENIZER_FILE) || model_folder_has(folder, VOCAB_FILE);
}

TokenizerBundle *tokenizer_folder_open_for(const ModelFolder *folder, TokenizerUse use, GError **error)
{
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);

    if (!fetch_all(folder, tokenizer_file_names, error) ||
        (!model_folder_has(folder, TOKENIZER_FILE) && !model_folder_fetch(folder, VOCAB_FILE, error)))
        return NULL;
    fetch_extras(folder, chat_template_file_names, "the chat template", notes);
    fetch_extras(folder, tokenizer_extra_file_names, "a file of the tokenizer", notes);

    TokenizerBundle *tokenizer = tokenizer_bundle_open_for(folder->path, use, error);

    if (!tokenizer)
        return NULL;
    g_ptr_array_extend_and_steal(tokenizer->notes, g_steal_pointer(&notes));
    g_free(tokenizer->chat_template_origin);
    tokenizer->chat_template_origin = g_strdup(folder->label);
    return tokenizer;
}

bool tokenizer_borrow_chat_template(TokenizerBundle *tokenizer, Hub *hub, const char *from, GError **error)
{
    ModelFolder folder;

    if (!folder_or_repo_open(&folder, hub, from, NULL, error) ||
        !model_folder_fetch(&folder, TOKENIZER_CONFIG_FILE, error) ||
        !fetch_all(&folder, chat_template_file_names, error))
        return false;

    g_autoptr(json_t) templates = chat_templates_open(folder.path, error);

    if (!templates)
        return false;
    if (json_object_size(templates) == 0)
        return fail(error, SPIN_ERROR_INPUT,
                    "%s has no chat template; name a model that was trained to chat, or a .jinja file", folder.label);
    tokenizer_bundle_set_chat_templates(tokenizer, templates, folder.label);
    return true;
}

bool tokenizer_borrow_chat_tokens(TokenizerBundle *tokenizer, Hub *hub, const char *from, GError **error)
{
    ModelFolder folder;

    if (!folder_or_repo_open(&folder, hub, from, NULL, error) || !model_folder_fetch(&folder, TOKENIZER_FILE, error))
        return false;
    if (!model_folder_has(&folder, TOKENIZER_FILE))
        return true;

    g_autofree char *path = g_build_filename(folder.path, TOKENIZER_FILE, NULL);
    g_autoptr(json_t) definition = json_read_file(path, error);

    return definition && tokenizer_bundle_borrow_tokens(tokenizer, json_object_get(definition, "added_tokens"), error);
}
