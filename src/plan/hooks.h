/*
 * hooks.h
 *	  Where the planner calls bloomx.
 */
#ifndef BLOOMX_PLAN_HOOKS_H
#define BLOOMX_PLAN_HOOKS_H

extern void bloomx_plan_init(void);

#endif
