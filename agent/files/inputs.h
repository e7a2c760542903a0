/* Getting a gang's files onto the node, once each, and into the gang's folder. */
#pragma once

#include "agent/node/gang.h"

/* Finds out what the node sees of the controller's files, and lists in `gang->missing` what it must fetch. */
bool inputs_survey(Gang *gang, GError **error);
/* Asks for what is missing; again after every new connection. Each arrival advances the gangs that waited for it. */
void inputs_request(Gang *gang);
/* If so, placing them only makes folders. */
bool inputs_are_none(const Gang *gang);
/* For run_in_background, with the gang. */
bool inputs_place(void *gang, GError **error);
