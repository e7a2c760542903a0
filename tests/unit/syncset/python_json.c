#include "syncset/base/python_json.h"

#include <string.h>

static void assert_read_as(const char *text, OddNumbers odd, const char *strict)
{
    g_autoptr(json_t) value = python_json_load(text, strlen(text), 0, odd, NULL);
    g_autoptr(json_t) expected = json_loads(strict, 0, NULL);

    g_assert_true(json_equal(value, expected));
}

static void test_odd_numbers(void)
{
    const char *text = "[NaN,Infinity, -Infinity, -1e999, 1000000000000000019884624838656, -9223372036854775809,"
                       " 9223372036854775807, \"\\\" NaN\"]";

    assert_read_as(text, ODD_NUMBERS_OF_SETTINGS,
                   "[\"NaN\", 1e308, -1e308, -1e308, 1e30, -9223372036854775808.0, 9223372036854775807, \"\\\" NaN\"]");
    assert_read_as(text, ODD_NUMBERS_OF_DATA,
                   "[null, null, null, \"-1e999\", \"1000000000000000019884624838656\", \"-9223372036854775809\","
                   " 9223372036854775807, \"\\\" NaN\"]");
}

static void test_a_fault_keeps_its_line(void)
{
    static const char *const texts[] = {"[NaN,\nnan]", "[NaN,\n-]", "[Infinity,\n\"a\\", "[NaN,\n-NaN]"};

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        json_error_t fault;

        g_assert_null(python_json_load(texts[i], strlen(texts[i]), 0, ODD_NUMBERS_OF_SETTINGS, &fault));
        g_assert_cmpint(fault.line, ==, 2);
    }
}

static void test_byte_order_mark(void)
{
    const char *text = "\xef\xbb\xbf[7]";
    g_autoptr(json_t) list = python_json_load(text, strlen(text), 0, ODD_NUMBERS_OF_SETTINGS, NULL);

    g_assert_cmpint(json_integer_value(json_array_get(list, 0)), ==, 7);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/python_json/odd_numbers", test_odd_numbers);
    g_test_add_func("/python_json/fault", test_a_fault_keeps_its_line);
    g_test_add_func("/python-json/byte-order-mark", test_byte_order_mark);
    return g_test_run();
}
