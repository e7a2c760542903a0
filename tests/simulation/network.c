/* A stream: messages come late or twice, but in order, and are lost only with their connection. */
#include "tests/simulation/world.h"

void message_free(Message *message)
{
    json_decref(message->json);
    g_free(message);
}

void network_send(World *world, Machine *machine, GQueue *queue, json_t *json, const Saves *saves)
{
    g_autoptr(json_t) owned = json;
    bool may_repeat = !world->calm && !g_str_equal(json_get_string(owned, "type"), "hello");

    for (int copies = may_repeat && chance(world, 0.03) ? 2 : 1; machine->dialled && copies > 0; copies--) {
        Message *message = g_new(Message, 1);
        int delay_ms = !world->calm && chance(world, 0.05) ? between(world, 0, 1500) : 0;

        *message = (Message){world->now_ms + delay_ms, json_incref(owned), saves ? *saves : (Saves){{0}}};
        g_queue_push_tail(queue, message);
    }
}

Message *network_receive(World *world, const Machine *machine, GQueue *queue)
{
    const Message *next = g_queue_peek_head(queue);

    if (!next || machine->severed || world->now_ms < MAX(next->due_ms, machine->cut_until_ms))
        return NULL;
    return g_queue_pop_head(queue);
}

void network_hang_up(Machine *machine)
{
    machine->dialled = machine->greeted = machine->linked = machine->severed = false;
    g_queue_clear_full(&machine->to_agent, (GDestroyNotify)message_free);
    g_queue_clear_full(&machine->to_controller, (GDestroyNotify)message_free);
}
