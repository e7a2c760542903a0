/* DEPRECATED: use links.h. */
#pragma once

#include "scheduler/controller.h"

typedef struct {
    Controller *controller;
    const Node *node;
    int64_t redial_at_us;
} Link;

static inline Link *link_of(Controller *controller, const Node *node)
{
    static Link link;

    links_use_ssh_agent(controller->links, controller->ssh_agent);
    link = (Link){controller, node};
    return &link;
}

static inline void link_redial(Link *link)
{
    links_reconnect(link->controller->links, link->node->name);
}

static inline json_t *link_check_node(Link *link, const char *id, json_t *env)
{
    g_autoptr(CheckResult) result = links_check_node(link->controller->links, link->node->name, id, env);
    g_autoptr(json_t) json = result ? check_result_encode(result) : NULL;

    return json_incref(json_object_get(json, "findings")) ?: json_null();
}
