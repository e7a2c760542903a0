/* A cell of several labels or scores. What is accepted must give each label a value that its loss can take. */
#include <math.h>

#include "tests/fuzz/support/input.h"
#include "trainer/data/labels.h"

static void read_as(Text cell, ProblemType problem, bool are_values)
{
    static const char *const names[] = {"joy", "it's", "a b", NULL};
    Labels *labels = labels_new((KnownLabels){names, .problem = problem, .are_values = are_values});
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) items = NULL;
    float values[G_N_ELEMENTS(names) - 1] = {0};

    g_assert_true(labels_read(labels, cell, &items, &error) == !error);
    if (items)
        labels_spread(labels, items, values);
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++)
        g_assert_true(problem == PROBLEM_REGRESSION ? isfinite(values[i]) : values[i] >= 0 && values[i] <= 1);
    labels_free(labels);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    g_autofree char *cell = g_utf8_make_valid((const char *)data, (gssize)bytes);

    read_as(text_of_string(cell), PROBLEM_MULTI_LABEL, false);
    read_as(text_of_string(cell), PROBLEM_MULTI_LABEL, true);
    read_as(text_of_string(cell), PROBLEM_REGRESSION, true);
    return 0;
}
