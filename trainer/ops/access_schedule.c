#include "trainer/ops/access_schedule.h"

#include "trainer/ops/quantized.h"

void access_schedule_init(AccessSchedule *schedule)
{
    *schedule = (AccessSchedule){g_array_new(FALSE, FALSE, sizeof(WeightAccess))};
}

void access_schedule_clear(AccessSchedule *schedule)
{
    g_array_unref(schedule->uses);
}

void access_schedule_note(AccessSchedule *schedule, Weight *weight, NumberType type, bool is_gradient)
{
    int segment = schedule->segments - 1;

    for (size_t i = schedule->uses->len; i-- > 0;) {
        WeightAccess *use = access_schedule_use(schedule, i);

        if (use->weight == weight && use->type == type && use->is_gradient == is_gradient &&
            (is_gradient || use->last_segment >= segment - 1)) {
            use->last_segment = segment;
            return;
        }
    }

    WeightAccess added = {weight, type, is_gradient, segment, segment};
    g_array_append_val(schedule->uses, added);
}

static size_t use_bytes(const WeightAccess *use)
{
    return round_up(weight_held_elements(use->weight) * (int64_t)type_bytes(use->type), MATRIX_ALIGNMENT);
}

static bool leaves_before(const WeightAccess *a, const WeightAccess *b)
{
    return a->last_segment + a->is_gradient < b->first_segment - !b->is_gradient;
}

static int largest_first(const void *left, const void *right)
{
    size_t a = use_bytes(*(const WeightAccess *const *)left), b = use_bytes(*(const WeightAccess *const *)right);

    return (a < b) - (a > b);
}

static int lowest_first(const void *left, const void *right)
{
    size_t a = (*(const WeightAccess *const *)left)->offset, b = (*(const WeightAccess *const *)right)->offset;

    return (a > b) - (a < b);
}

static size_t lowest_gap(const WeightAccess *use, WeightAccess *const *placed, size_t n_placed)
{
    g_autoptr(GPtrArray) present = g_ptr_array_new();
    size_t offset = 0;

    for (size_t i = 0; i < n_placed; i++)
        if (!leaves_before(use, placed[i]) && !leaves_before(placed[i], use))
            g_ptr_array_add(present, placed[i]);
    g_ptr_array_sort(present, lowest_first);
    for (size_t i = 0; i < present->len; i++) {
        const WeightAccess *other = g_ptr_array_index(present, i);

        if (offset + use_bytes(use) <= other->offset)
            break;
        offset = MAX(offset, other->offset + use_bytes(other));
    }
    return offset;
}

size_t access_schedule_assign_room(const AccessSchedule *schedule, bool values, bool gradients)
{
    g_autoptr(GPtrArray) accesses = g_ptr_array_new();
    size_t bytes = 0;

    for (size_t i = 0; i < schedule->uses->len; i++)
        if (access_schedule_use(schedule, i)->is_gradient ? gradients : values)
            g_ptr_array_add(accesses, access_schedule_use(schedule, i));
    g_ptr_array_sort(accesses, largest_first);
    for (size_t i = 0; i < accesses->len; i++) {
        WeightAccess *use = g_ptr_array_index(accesses, i);

        use->offset = lowest_gap(use, (WeightAccess **)accesses->pdata, i);
        bytes = MAX(bytes, use->offset + use_bytes(use));
    }
    return bytes;
}
