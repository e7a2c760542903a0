/* A stream: messages come late or twice, but in order, and are lost only with their connection. */
#include "tests/simulation/world.h"

void message_free(Message *message)
{
    to_agent_clear(&message->to_agent);
    to_controller_clear(&message->to_controller);
    g_free(message);
}

/* Replaces a message's borrowed members with its own. */
static void detach(const Codec *codec, void *body)
{
    g_autofree void *copy = codec ? codec_copy(codec, body) : NULL;

    if (copy)
        memcpy(body, copy, codec->size);
}

static void transmit(World *world, Machine *machine, GQueue *queue, Message message, bool is_hello)
{
    for (int copies = !world->calm && !is_hello && chance(world, 0.03) ? 2 : 1; machine->dialled && copies > 0;
         copies--) {
        Message *copy = g_memdup2(&message, sizeof message);

        copy->due_ms = world->now_ms + (!world->calm && chance(world, 0.05) ? between(world, 0, 1500) : 0);
        detach(to_agent_cases[copy->to_agent.type].codec, &copy->to_agent.body);
        detach(to_controller_cases[copy->to_controller.type].codec, &copy->to_controller.body);
        g_queue_push_tail(queue, copy);
    }
}

void network_tell_agent(World *world, Machine *machine, const ToAgent *message)
{
    transmit(world, machine, &machine->to_agent, (Message){.to_agent = *message}, message->type == TO_AGENT_HELLO);
}

void network_tell_controller(World *world, Machine *machine, const ToController *message)
{
    transmit(world, machine, &machine->to_controller, (Message){.to_controller = *message},
             message->type == TO_CONTROLLER_HELLO);
}

bool network_is_flowing(const World *world, const Machine *machine)
{
    return machine->dialled && !machine->severed && world->now_ms >= machine->cut_until_ms;
}

Message *network_receive(World *world, const Machine *machine, GQueue *queue)
{
    const Message *next = g_queue_peek_head(queue);

    return next && network_is_flowing(world, machine) && world->now_ms >= next->due_ms ? g_queue_pop_head(queue) : NULL;
}

void network_hang_up(Machine *machine)
{
    machine->dialled = machine->greeted = machine->linked = machine->severed = false;
    g_queue_clear_full(&machine->to_agent, (GDestroyNotify)message_free);
    g_queue_clear_full(&machine->to_controller, (GDestroyNotify)message_free);
}
