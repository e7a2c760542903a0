/* A vocab.txt. Whatever is accepted must define a tokenizer. */
#include "trainer/tokenizer/vocab_file.h"
#include "tests/fuzz/support/input.h"
#include "trainer/tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) definition =
        vocab_file_define((Text){(const char *)data, (const char *)data + bytes}, NULL, &error);
    g_autoptr(Tokenizer) tokenizer = definition ? tokenizer_new(definition, NULL) : NULL;

    accepted(tokenizer, error);
    return 0;
}
