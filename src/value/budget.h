/*
 * budget.h
 *	  The count of the bytes that all connections hold in copies of stored filters.
 */
#ifndef BLOOMX_BUDGET_H
#define BLOOMX_BUDGET_H

/* Defines the setting.  Called once, when the module is loaded. */
extern void bloomx_budget_init(void);

/* The most that this connection could hold, given what the others hold now. */
extern size_t bloomx_budget_share(void);

/* Counts the bytes as ours.  False if they do not fit, unless `must` is set. */
extern bool bloomx_budget_take(size_t bytes, bool must);

/* Gives back bytes that were taken.  Safe in a signal handler. */
extern void bloomx_budget_return(size_t bytes);

/* Tells the other connections that we lack room for a copy of this size. */
extern void bloomx_budget_ask(size_t bytes);

/* Has any connection asked for room just now?  Safe in a signal handler. */
extern bool bloomx_budget_is_wanted(void);

#endif
