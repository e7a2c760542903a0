/* A tokenizer, or only its chat template, from a model's folder here or on the Hub. */
#pragma once

#include "trainer/hub/model_folder.h"
#include "trainer/tokenizer/bundle.h"

bool tokenizer_folder_has_one(const ModelFolder *folder);
/* Downloads the tokenizer's files, if need be, and opens them. */
TokenizerBundle *tokenizer_folder_open_for(const ModelFolder *folder, TokenizerUse use, GError **error);
/* Gives the tokenizer the chat template of `from`: the absolute path of a file or a folder, or an id on the Hub. */
bool tokenizer_borrow_chat_template(TokenizerBundle *tokenizer, Hub *hub, const char *from, GError **error);
/* Then adds the tokens that the template writes and that the model there has, such as "<|im_end|>". */
bool tokenizer_borrow_chat_tokens(TokenizerBundle *tokenizer, Hub *hub, const char *from, GError **error);
