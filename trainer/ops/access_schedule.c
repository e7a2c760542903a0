#include "trainer/ops/access_schedule.h"

#include "trainer/ops/quantized.h"

void access_schedule_init(AccessSchedule *access_schedule)
{
    *access_schedule = (AccessSchedule){g_array_new(FALSE, FALSE, sizeof(Use))};
}

void access_schedule_clear(AccessSchedule *access_schedule)
{
    g_array_unref(access_schedule->uses);
}

void access_schedule_note(AccessSchedule *access_schedule, Weight *weight, NumberType type, bool is_gradient)
{
    int leg = access_schedule->legs - 1;

    for (size_t i = access_schedule->uses->len; i-- > 0;) {
        Use *use = access_schedule_use(access_schedule, i);

        if (use->weight == weight && use->type == type && use->is_gradient == is_gradient &&
            (is_gradient || use->last_leg >= leg - 1)) {
            use->last_leg = leg;
            return;
        }
    }

    Use added = {weight, type, is_gradient, leg, leg};
    g_array_append_val(access_schedule->uses, added);
}

static size_t use_bytes(const Use *use)
{
    return round_up(weight_held_elements(use->weight) * (int64_t)type_bytes(use->type), MATRIX_ALIGNMENT);
}

static bool leaves_before(const Use *a, const Use *b)
{
    return a->last_leg + a->is_gradient < b->first_leg - !b->is_gradient;
}

static int largest_first(const void *left, const void *right)
{
    size_t a = use_bytes(*(const Use *const *)left), b = use_bytes(*(const Use *const *)right);

    return (a < b) - (a > b);
}

static int lowest_first(const void *left, const void *right)
{
    size_t a = (*(const Use *const *)left)->offset, b = (*(const Use *const *)right)->offset;

    return (a > b) - (a < b);
}

static size_t lowest_gap(const Use *use, Use *const *placed, size_t n_placed)
{
    g_autoptr(GPtrArray) present = g_ptr_array_new();
    size_t offset = 0;

    for (size_t i = 0; i < n_placed; i++)
        if (!leaves_before(use, placed[i]) && !leaves_before(placed[i], use))
            g_ptr_array_add(present, placed[i]);
    g_ptr_array_sort(present, lowest_first);
    for (size_t i = 0; i < present->len; i++) {
        const Use *other = g_ptr_array_index(present, i);

        if (offset + use_bytes(use) <= other->offset)
            break;
        offset = MAX(offset, other->offset + use_bytes(other));
    }
    return offset;
}

size_t access_schedule_assign_room(const AccessSchedule *access_schedule, bool values, bool gradients)
{
    g_autoptr(GPtrArray) guests = g_ptr_array_new();
    size_t bytes = 0;

    for (size_t i = 0; i < access_schedule->uses->len; i++)
        if (access_schedule_use(access_schedule, i)->is_gradient ? gradients : values)
            g_ptr_array_add(guests, access_schedule_use(access_schedule, i));
    g_ptr_array_sort(guests, largest_first);
    for (size_t i = 0; i < guests->len; i++) {
        Use *use = g_ptr_array_index(guests, i);

        use->offset = lowest_gap(use, (Use **)guests->pdata, i);
        bytes = MAX(bytes, use->offset + use_bytes(use));
    }
    return bytes;
}
