/*
 * calls.h
 *	  Recognizing calls of bloomx's functions in expressions.
 */
#ifndef BLOOMX_PLAN_CALLS_H
#define BLOOMX_PLAN_CALLS_H

#include "nodes/primnodes.h"

extern bool bloomx_function_is(Oid function, const char *symbol);
extern bool bloomx_contains_claim(Node *expression);

#endif
