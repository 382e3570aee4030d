/*
 * pool.c
 *	  The server's one copy of each stored filter that is probed in bulk.
 *
 * The copies are in a dynamic shared area, and never change.  Whoever needs room evicts
 * idle ones.  Copies in use stay, or filters that do not fit together would evict each
 * other for ever.
 *
 * A reader pins nothing that it could leak.  It holds one of several lightweight locks
 * while it reads memory, and an evictor passes through all of those before it frees any.
 */
#include "postgres.h"

#include <sys/statvfs.h>
#include <time.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "cache/pool.h"
#include "compat.h"
#include "core/hash.h"

#define TRANCHE_NAME "BloomxPool"
#define READER_LOCKS 32

/* A value's copy is in one of so many places, from the one that its hash gives. */
#define COPIES 16384
#define PLACES 16

/* What a new area takes at once. */
#define FIRST_AREA_BYTES ((size_t) 1024 * 1024)

/* A copy gives way once it has gone unused for so long. */
#define IDLE_SECONDS 3

/* For each load, one place is looked at for a deleted value, and one more for so much. */
#define BYTES_PER_SWEPT_PLACE 256

typedef struct BloomxCopy
{
	BloomxCopyKey key;
	dsa_pointer memory; /* invalid in a free place */
	bool is_filled;     /* until then it belongs to the process that is loading it */
	bool is_deleted;    /* its value is, though older snapshots may go on using it */

	/* These two are also used without the lock. */
	pg_atomic_uint32 used_at;    /* in seconds */
	pg_atomic_uint64 generation; /* rises when the copy is removed */
} Copy;

typedef struct Pool
{
	LWLockPadded lock; /* for all but the readers' locks */
	LWLockPadded readers[READER_LOCKS];
	pg_atomic_uint64 evictions;
	int tranche;
	dsa_handle area;      /* invalid until a copy is to be made */
	size_t limit;         /* the server's setting */
	size_t bytes;         /* of all copies */
	size_t deleted_bytes; /* of those whose values are deleted */
	uint32 full_at;       /* the last time at which nothing could be evicted */
	uint32 next_to_sweep;
	Copy copies[COPIES + PLACES];
} Pool;

static int total_cache_size = 1024 * 1024;
static bool knows_limit;
static Pool *pool;

static void
initialize(void *zeroes)
{
	Pool *fresh = zeroes;

	fresh->tranche = bloomx_new_tranche(TRANCHE_NAME);
	LWLockInitialize(&fresh->lock.lock, fresh->tranche);
	for (int i = 0; i < READER_LOCKS; i++)
		LWLockInitialize(&fresh->readers[i].lock, fresh->tranche);
	pg_atomic_init_u64(&fresh->evictions, 1);
	for (size_t i = 0; i < lengthof(fresh->copies); i++)
	{
		pg_atomic_init_u32(&fresh->copies[i].used_at, 0);
		pg_atomic_init_u64(&fresh->copies[i].generation, 0);
	}
}

BloomxSharedPart bloomx_pool_part = {.size = sizeof(Pool), .initialize = initialize};

static bool
note_source_of_limit(int *value, void **extra, GucSource source)
{
	knows_limit |= source == PGC_S_FILE || source == PGC_S_ARGV;
	return true;
}

/*
 * Until the library is loaded, a role can give the setting any value.  That is dropped
 * here, but it has displaced the server's.  Such a process leaves the limit to others.
 */
void
bloomx_pool_init(void)
{
	knows_limit = GetConfigOption("bloomx.total_cache_size", true, false) == NULL;
	DefineCustomIntVariable("bloomx.total_cache_size",
							"Sets the most shared memory that is used for copies of stored bloom filters.",
							NULL, &total_cache_size, total_cache_size, 0, MAX_KILOBYTES,
							PGC_SIGHUP, GUC_UNIT_KB, note_source_of_limit, NULL, NULL);
}

/* The limit, as this process has last read it. */
int
bloomx_pool_kilobytes(void)
{
	return total_cache_size;
}

/* Maps the pool's present area, and may make one.  Needs the lock, for that exclusively. */
static dsa_area *
current_area(void)
{
	static dsa_area *area;

	if (likely(area && dsa_get_handle(area) == pool->area))
		return area;
	if (area)
		dsa_detach(area);
	area = NULL;

	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	area = pool->area == DSM_HANDLE_INVALID ? dsa_create(pool->tranche)
											: dsa_attach(pool->area);
	MemoryContextSwitchTo(caller);
	dsa_pin_mapping(area);
	if (pool->area == DSM_HANDLE_INVALID)
		dsa_pin(area);
	pool->area = dsa_get_handle(area);
	return area;
}

static inline LWLock *
own_reader_lock(void)
{
	return &pool->readers[bloomx_process_number() % READER_LOCKS].lock;
}

/*
 * Needs the exclusive lock.  A reader that enters after we have had its lock finds the
 * copy invalid, and one that entered before has left by then.  Only then is the memory
 * freed.
 */
static void
evict(Copy *copy)
{
	pg_atomic_fetch_add_u64(&copy->generation, 1);
	pg_atomic_fetch_add_u64(&pool->evictions, 1);
	for (int i = 0; i < READER_LOCKS; i++)
	{
		LWLockAcquire(&pool->readers[i].lock, LW_EXCLUSIVE);
		LWLockRelease(&pool->readers[i].lock);
	}

	dsa_pointer memory = copy->memory;

	pool->bytes -= copy->key.size;
	pool->deleted_bytes -= copy->is_deleted ? copy->key.size : 0;
	copy->memory = InvalidDsaPointer;
	copy->is_filled = copy->is_deleted = false;
	dsa_free(current_area(), memory);
}

/*
 * An area never gives back or joins the segments of large objects, so it is replaced as a
 * whole.  Its memory goes once no process has it mapped.  False while a copy is loading.
 */
static bool
start_afresh(void)
{
	for (size_t i = 0; i < lengthof(pool->copies); i++)
		if (pool->copies[i].is_filled)
			evict(&pool->copies[i]);
	if (pool->bytes == 0 && pool->area != DSM_HANDLE_INVALID)
	{
		dsa_unpin(current_area());
		pool->area = DSM_HANDLE_INVALID;
	}
	return pool->bytes == 0;
}

/* Takes the lock, and first gives the pool the limit that this process has last read. */
static void
lock_pool(LWLockMode mode)
{
	size_t limit = (size_t) total_cache_size * 1024;

	if (unlikely(pool == NULL))
	{
		pool = bloomx_shared(&bloomx_pool_part);
		bloomx_name_tranche(pool->tranche, TRANCHE_NAME);
	}
	if (unlikely(knows_limit && pool->limit != limit))
	{
		LWLockAcquire(&pool->lock.lock, LW_EXCLUSIVE);
		if (limit >= pool->limit || start_afresh())
			pool->limit = limit;
		pool->full_at = 0;
		LWLockRelease(&pool->lock.lock);
	}
	LWLockAcquire(&pool->lock.lock, mode);
}

static inline Copy *
first_place(const BloomxCopyKey *key)
{
	return &pool->copies[bloomx_hash_bytes(key, sizeof(*key)) % COPIES];
}

static Copy *
find_copy(const BloomxCopyKey *key)
{
	for (Copy *copy = first_place(key), *end = copy + PLACES; copy < end; copy++)
		if (DsaPointerIsValid(copy->memory) && memcmp(&copy->key, key, sizeof(*key)) == 0)
			return copy;
	return NULL;
}

/* A copy ends on a cache line, so that the blocks of Bloom bits start on one. */
static BloomxPoolOutcome
refer_to(Copy *copy, BloomxPoolRef *ref)
{
	if (copy == NULL)
		return BLOOMX_POOL_LACKS_COPY;

	uint8 *start = dsa_get_address(current_area(), copy->memory);

	*ref = (BloomxPoolRef){.bytes = (uint8 *) CACHELINEALIGN(start + copy->key.size) -
									copy->key.size,
						   .copy = copy,
						   .generation = pg_atomic_read_u64(&copy->generation)};
	return copy->is_filled ? BLOOMX_POOL_HAS_COPY : BLOOMX_POOL_IS_LOADING;
}

/* The caller must have read the key from a value that it may see. */
BloomxPoolOutcome
bloomx_pool_find(const BloomxCopyKey *key, BloomxPoolRef *ref)
{
	lock_pool(LW_SHARED);

	BloomxPoolOutcome outcome = refer_to(find_copy(key), ref);

	LWLockRelease(&pool->lock.lock);
	return outcome;
}

/* Keeps the copy from counting as idle.  If it has gone, another one gets the benefit. */
void
bloomx_pool_note_use(const BloomxPoolRef *ref)
{
	uint32 now = (uint32) time(NULL);

	if (pg_atomic_read_u32(&ref->copy->used_at) != now)
		pg_atomic_write_u32(&ref->copy->used_at, now);
	if (unlikely(knows_limit && pool->limit > (size_t) total_cache_size * 1024))
	{
		lock_pool(LW_SHARED);
		LWLockRelease(&pool->lock.lock);
	}
}

/* Makes the copy the first to give way. */
void
bloomx_pool_note_deletion(const BloomxCopyKey *key)
{
	lock_pool(LW_EXCLUSIVE);

	Copy *copy = find_copy(key);

	if (copy && !copy->is_deleted)
	{
		copy->is_deleted = true;
		pool->deleted_bytes += key->size;
	}
	LWLockRelease(&pool->lock.lock);
}

/*
 * Starts a stretch of work on copies, during which those that are found valid stay as
 * they are.  It must be short, and do nothing but read memory.
 */
uint64
bloomx_pool_enter(void)
{
	Assert(pool != NULL);
	LWLockAcquire(own_reader_lock(), LW_SHARED);
	return pg_atomic_read_u64(&pool->evictions);
}

bool
bloomx_pool_recheck(BloomxPoolRef *ref, uint64 evictions)
{
	/* An evictor raises the generation first, so this one is no older than the count. */
	pg_read_barrier();
	if (pg_atomic_read_u64(&ref->copy->generation) != ref->generation)
		return false;
	ref->checked_at = evictions;
	return true;
}

void
bloomx_pool_leave(void)
{
	LWLockRelease(own_reader_lock());
}

/*
 * The area raises an error if its file system is full, and parallel queries need that
 * space too.  So it takes at most half of what there is.
 */
static size_t
allowed_bytes(void)
{
	const char *path = dynamic_shared_memory_type == DSM_IMPL_MMAP    ? PG_DYNSHMEM_DIR
					   : dynamic_shared_memory_type == DSM_IMPL_POSIX ? "/dev/shm"
																	  : NULL;
	struct statvfs files;

	if (path == NULL || statvfs(path, &files) != 0)
		return pool->limit;
	return Min(pool->limit, ((size_t) files.f_bavail * files.f_frsize + pool->bytes) / 2);
}

static inline bool
is_unused_for(Copy *copy, int32 seconds, uint32 now)
{
	return copy->is_filled &&
		   (int32) (now - pg_atomic_read_u32(&copy->used_at)) >= seconds;
}

static inline Copy *
next_to_sweep(void)
{
	return &pool->copies[pool->next_to_sweep++ % lengthof(pool->copies)];
}

static inline dsa_pointer
try_allocate(size_t size, size_t allowed)
{
	dsa_set_size_limit(current_area(), FIRST_AREA_BYTES + allowed);
	return dsa_allocate_extended(current_area(), size + PG_CACHE_LINE_SIZE,
								 DSA_ALLOC_HUGE | DSA_ALLOC_NO_OOM);
}

/* Evicts copies of deleted values, and then idle ones, until there is room. */
static dsa_pointer
allocate(size_t size, uint32 now)
{
	size_t allowed = allowed_bytes();

	if (Max(size, FIRST_AREA_BYTES) > allowed)
		return InvalidDsaPointer;

	/*
	 * Without this, the copies of a small filter that is often written would fill the
	 * pool.
	 */
	for (size_t i = Min(size / BYTES_PER_SWEPT_PLACE + 1, COPIES);
		 i > 0 && pool->deleted_bytes > 0; i--)
	{
		Copy *copy = next_to_sweep();

		if (copy->is_deleted && is_unused_for(copy, 1, now))
			evict(copy);
	}

	dsa_pointer memory = try_allocate(size, allowed);

	for (int takes_idle = pool->deleted_bytes < size;
		 takes_idle <= (pool->full_at != now) && !DsaPointerIsValid(memory); takes_idle++)
		for (size_t i = 0; i < lengthof(pool->copies) && !DsaPointerIsValid(memory); i++)
		{
			Copy *copy = next_to_sweep();

			if (!(copy->is_deleted && copy->is_filled) &&
				!(takes_idle && is_unused_for(copy, IDLE_SECONDS, now)))
				continue;
			evict(copy);
			memory = try_allocate(size, allowed);
		}
	if (DsaPointerIsValid(memory) || pool->full_at == now)
		return memory;
	pool->full_at = now;

	/* Loading the copies in use again is worth it if that gains room for a larger one. */
	if (pool->bytes < size && pool->bytes + size <= allowed)
		start_afresh();
	return try_allocate(size, allowed);
}

/* Enters a copy that is still to be filled, or returns NULL if there is no room. */
static Copy *
add_copy(const BloomxCopyKey *key)
{
	uint32 now = (uint32) time(NULL);
	Copy *place = NULL;

	for (Copy *copy = first_place(key), *end = copy + PLACES; copy < end; copy++)
		if (!DsaPointerIsValid(copy->memory) ||
			(place == NULL && is_unused_for(copy, IDLE_SECONDS, now)))
			place = copy;
	if (place && place->is_filled)
		evict(place);
	if (place == NULL || !DsaPointerIsValid(place->memory = allocate(key->size, now)))
		return NULL;
	place->key = *key;
	pool->bytes += key->size;
	pg_atomic_write_u32(&place->used_at, now);
	return place;
}

/* Runs after an error, and when the process is told to exit. */
static void
abandon_load(int code, Datum copy)
{
	LWLockAcquire(&pool->lock.lock, LW_EXCLUSIVE);
	evict((Copy *) DatumGetPointer(copy));
	LWLockRelease(&pool->lock.lock);
}

/* Finds the value's copy, or makes one if there is room.  It is filled under no lock. */
BloomxPoolOutcome
bloomx_pool_load(const BloomxCopyKey *key, BloomxLoader fill, void *arg,
				 BloomxPoolRef *ref)
{
	lock_pool(LW_EXCLUSIVE);

	Copy *found = find_copy(key), *added = found ? NULL : add_copy(key);
	BloomxPoolOutcome outcome = refer_to(found ? found : added, ref);

	LWLockRelease(&pool->lock.lock);
	if (added == NULL)
		return outcome;
	PG_ENSURE_ERROR_CLEANUP(abandon_load, PointerGetDatum(added));
	{
		fill(ref->bytes, arg);
	}
	PG_END_ENSURE_ERROR_CLEANUP(abandon_load, PointerGetDatum(added));
	LWLockAcquire(&pool->lock.lock, LW_EXCLUSIVE);
	added->is_filled = true;
	LWLockRelease(&pool->lock.lock);
	return BLOOMX_POOL_HAS_COPY;
}
