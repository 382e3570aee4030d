/*
 * pool.h
 *	  The server's one copy of each stored filter that is probed in bulk.
 */
#ifndef BLOOMX_CACHE_POOL_H
#define BLOOMX_CACHE_POOL_H

#include "port/atomics.h"

#include "shared_memory.h"

/* A stored value.  Its digest tells it from an earlier one that had the same id. */
typedef struct BloomxCopyKey
{
	uint64 digest;
	Oid database;
	Oid toast_id;
	Oid value_id;
	uint32 size;
} BloomxCopyKey;

/* A process's way to a copy.  It holds nothing, and can become invalid at any time. */
typedef struct BloomxPoolRef
{
	uint8 *bytes;
	struct BloomxCopy *copy;
	uint64 generation;
	uint64 checked_at; /* the pool's count of evictions when it was last found valid */
} BloomxPoolRef;

typedef enum BloomxPoolOutcome
{
	BLOOMX_POOL_HAS_COPY,
	BLOOMX_POOL_LACKS_COPY,
	BLOOMX_POOL_IS_LOADING /* in another process */
} BloomxPoolOutcome;

/* Writes a value's bytes, and raises an error unless they match its digest. */
typedef void (*BloomxLoader)(uint8 *bytes, void *arg);

extern BloomxSharedPart bloomx_pool_part;

extern void bloomx_pool_init(void);
extern int bloomx_pool_kilobytes(void);
extern BloomxPoolOutcome bloomx_pool_find(const BloomxCopyKey *key, BloomxPoolRef *ref);
extern BloomxPoolOutcome bloomx_pool_load(const BloomxCopyKey *key, BloomxLoader fill,
										  void *arg, BloomxPoolRef *ref);
extern void bloomx_pool_note_use(const BloomxPoolRef *ref);
extern void bloomx_pool_note_deletion(const BloomxCopyKey *key);
extern uint64 bloomx_pool_enter(void);
extern bool bloomx_pool_recheck(BloomxPoolRef *ref, uint64 evictions);
extern void bloomx_pool_leave(void);

/* Is the copy still there?  Call after bloomx_pool_enter(), with what that returned. */
static inline bool
bloomx_pool_is_valid(BloomxPoolRef *ref, uint64 evictions)
{
	return likely(ref->checked_at == evictions) || bloomx_pool_recheck(ref, evictions);
}

#endif
