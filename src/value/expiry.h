/*
 * expiry.h
 *	  Giving up the copies that a connection no longer uses.  Only cache.c calls this.
 */
#ifndef BLOOMX_EXPIRY_H
#define BLOOMX_EXPIRY_H

#include "lib/ilist.h"

/* Defines the setting.  The list is that of the cache's entries that have a copy. */
extern void bloomx_expiry_init(dlist_head *copies);

/* Keeps the timer away from the copies until bloomx_expiry_resume(). */
extern void bloomx_expiry_suspend(void);

/* Keeps it away while the list is being changed, which can happen at any time. */
extern void bloomx_expiry_mark_list(bool is_changing);

/* Counts the time that has passed while it was suspended, which may expire copies. */
extern void bloomx_expiry_catch_up(void);

/* Has a copy expired since the last call?  The caller must then evict it. */
extern bool bloomx_expiry_take_news(void);

/* Call when a transaction has ended. */
extern void bloomx_expiry_resume(bool is_rollback);

#endif
