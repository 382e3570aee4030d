/*
 * locks.c
 *	  The locks within a filter table.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lock.h"

#include "table/locks.h"

/* In pg_locks these are locks on objects, with the table's OID and the lock's number. */
static LOCKTAG
tag_for(Oid relid, BloomxLock lock)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, relid, lock);
	return tag;
}

/* The lock stays until bloomx_unlock(), or else until the transaction ends. */
void
bloomx_lock(Oid relid, BloomxLock lock, LOCKMODE mode)
{
	LOCKTAG tag = tag_for(relid, lock);

	(void) LockAcquire(&tag, mode, false, false);
}

/* As bloomx_lock(), but returns false instead of waiting. */
bool
bloomx_try_lock(Oid relid, BloomxLock lock, LOCKMODE mode)
{
	LOCKTAG tag = tag_for(relid, lock);

	return LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

void
bloomx_unlock(Oid relid, BloomxLock lock, LOCKMODE mode)
{
	LOCKTAG tag = tag_for(relid, lock);

	LockRelease(&tag, mode, false);
}
