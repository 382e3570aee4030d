/*
 * locks.h
 *	  The locks within a filter table.  The README says what each protects.
 */
#ifndef BLOOMX_TABLE_LOCKS_H
#define BLOOMX_TABLE_LOCKS_H

#include "storage/lockdefs.h"

typedef enum BloomxLock
{
	BLOOMX_LOCK_APPEND = 1,
	BLOOMX_LOCK_MERGE,
	BLOOMX_LOCK_FOLD,
	BLOOMX_LOCK_REPAIR,
	BLOOMX_LOCK_MARKERS,
	BLOOMX_LOCK_TRIGGERS
} BloomxLock;

extern void bloomx_lock(Oid relid, BloomxLock lock, LOCKMODE mode);
extern bool bloomx_try_lock(Oid relid, BloomxLock lock, LOCKMODE mode);
extern void bloomx_unlock(Oid relid, BloomxLock lock, LOCKMODE mode);

#endif
