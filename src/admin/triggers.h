/*
 * triggers.h
 *	  Checks for the functions that bloomx's triggers call.
 */
#ifndef BLOOMX_ADMIN_TRIGGERS_H
#define BLOOMX_ADMIN_TRIGGERS_H

#include "commands/trigger.h"

extern TriggerData *bloomx_trigger_data(FunctionCallInfo fcinfo, int level, int timing);

#endif
