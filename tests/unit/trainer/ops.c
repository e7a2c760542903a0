/* The table of cases on the CPU: in every precision, on every instruction set, and with both kinds of matmul. */
#include "tests/unit/trainer/support/op_cases.h"
#include "trainer/device/cpu/cpu.h"

static void add_subject(GArray *subjects, const char *isa, const char *matmuls, NumberType type)
{
    g_setenv("SPIN_CPU_ISA", isa, TRUE);
    g_setenv("SPIN_CPU_PRODUCTS", matmuls, TRUE);

    Subject subject = {g_strdup_printf("%s (%s)", isa, matmuls), cpu_device_open(3, NULL), type};
    g_assert_nonnull(subject.device);
    g_array_append_val(subjects, subject);
}

static void subject_clear(void *data)
{
    Subject *subject = data;

    g_free((char *)subject->name);
    device_close(subject->device);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);

    g_auto(GStrv) instruction_sets = cpu_instruction_sets();
    g_autoptr(GArray) subjects = g_array_new(FALSE, FALSE, sizeof(Subject));

    g_array_set_clear_func(subjects, subject_clear);
    for (char **isa = instruction_sets; *isa; isa++)
        for (NumberType type = 0; type < N_NUMBER_TYPES; type++)
            add_subject(subjects, *isa, "own", type);
    add_subject(subjects, instruction_sets[0], "onednn", TYPE_F32);
    add_subject(subjects, instruction_sets[0], "onednn", TYPE_BF16);
    add_op_cases("/ops", (const Subject *)subjects->data, subjects->len);
    return g_test_run();
}
