/*
 * pool.c
 *	  The server's one copy of each stored filter that is probed in bulk.
 *
 * The copies are in one segment of dynamic shared memory, and never change.  The segment
 * starts small, and is replaced by a larger one when the copies in use no longer fit.
 * Otherwise whoever needs room evicts idle copies, and reuses their pages.
 *
 * A reader pins nothing that it could leak.  It holds a lightweight lock of its own while
 * it reads memory, and an evictor passes through all those locks before it reuses any.
 */
#include "postgres.h"

#include <sys/mman.h>
#include <sys/statvfs.h>
#include <time.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "shared_memory.h"
#include "value/pool.h"

#define TRANCHE_NAME "BloomxPool"

/* The pool's sizes are its limit, and that divided by this up to three times. */
#define GROWTH_FACTOR 4
#define GROWTH_STEPS 3

/* A copy that has gone unused for so long gives way: before the pool grows, and after. */
#define IDLE_SECONDS_BEFORE_GROWTH 60
#define IDLE_SECONDS 3

typedef struct Pool
{
	LWLockPadded lock;        /* for the rest, and the directory */
	LWLockPadded resize_lock; /* shared while a load is begun */
	pg_atomic_uint64 evictions;
	int tranche;
	int loads;          /* that are under way */
	dsm_handle segment; /* which has the copies, if the directory has any capacity */
	uint64 segment_number;
	BloomxDirectory directory;
	LWLockPadded readers[FLEXIBLE_ARRAY_MEMBER]; /* one for each process */
} Pool;

static int total_cache_size = 512 * 1024;

static Pool *pool;
static dsm_segment *mapped;
static uint8 *mapped_bytes;
static uint64 mapped_number;

void
bloomx_pool_init(void)
{
	DefineCustomIntVariable("bloomx.total_cache_size",
							"Sets the most shared memory that is used for copies of stored bloom filters.",
							NULL, &total_cache_size, total_cache_size, 0, MAX_KILOBYTES,
							PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
}

static void
initialize(void *memory)
{
	Pool *fresh = memory;

	fresh->tranche = bloomx_new_tranche(TRANCHE_NAME);
	LWLockInitialize(&fresh->lock.lock, fresh->tranche);
	LWLockInitialize(&fresh->resize_lock.lock, fresh->tranche);
	for (int i = 0; i < MaxBackends; i++)
		LWLockInitialize(&fresh->readers[i].lock, fresh->tranche);
	pg_atomic_init_u64(&fresh->evictions, 1);
	fresh->loads = 0;
	fresh->segment_number = 0;
	bloomx_directory_init(&fresh->directory);
}

static void
attach(void)
{
	if (likely(pool))
		return;
	pool =
		bloomx_shared_memory("bloomx pool",
							 offsetof(Pool, readers) + MaxBackends * sizeof(LWLockPadded),
							 initialize);
	bloomx_name_tranche(pool->tranche, TRANCHE_NAME);
}

/* Takes the pool's lock, with its present segment mapped. */
static void
lock_mapped(LWLockMode mode)
{
	attach();
	for (;;)
	{
		LWLockAcquire(&pool->lock.lock, mode);
		if (pool->segment_number == mapped_number)
			return;

		dsm_handle handle =
			pool->directory.capacity > 0 ? pool->segment : DSM_HANDLE_INVALID;
		uint64 number = pool->segment_number;

		LWLockRelease(&pool->lock.lock);
		if (mapped)
			dsm_detach(mapped);
		mapped = NULL;
		if (handle != DSM_HANDLE_INVALID && (mapped = dsm_attach(handle)) != NULL)
		{
			dsm_pin_mapping(mapped);
			mapped_bytes = dsm_segment_address(mapped);
		}

		/* If the segment was gone, the pool has another number by now. */
		mapped_number = number;
	}
}

/* The time by which use is measured.  It is never 0. */
static uint32
seconds_now(void)
{
	return Max((uint32) time(NULL), 1);
}

/* A copy ends on a cache line, so that the blocks of Bloom bits start on one. */
static void
refer_to(int number, BloomxPoolRef *ref)
{
	BloomxCopy *copy = &pool->directory.copies[number];

	*ref = (BloomxPoolRef){.bytes =
							   mapped_bytes + copy->offset + copy->bytes - copy->key.size,
						   .number = number,
						   .generation = pg_atomic_read_u64(&copy->generation)};
}

static BloomxPoolOutcome
look_up(const BloomxCopyKey *key, BloomxPoolRef *ref)
{
	int number = bloomx_directory_find(&pool->directory, key);

	if (number == BLOOMX_NO_COPY)
		return BLOOMX_POOL_LACKS_COPY;
	if (!pool->directory.copies[number].is_filled)
		return BLOOMX_POOL_IS_BUSY;
	refer_to(number, ref);
	return BLOOMX_POOL_HAS_COPY;
}

/* The caller must have read the key from a value that it may see. */
BloomxPoolOutcome
bloomx_pool_find(const BloomxCopyKey *key, BloomxPoolRef *ref)
{
	lock_mapped(LW_SHARED);

	BloomxPoolOutcome outcome = look_up(key, ref);

	LWLockRelease(&pool->lock.lock);
	return outcome;
}

/* Keeps the copy from counting as idle.  If it has gone, another one gets the benefit. */
void
bloomx_pool_note_use(const BloomxPoolRef *ref)
{
	pg_atomic_uint32 *used_at = &pool->directory.copies[ref->number].used_at;
	uint32 now = seconds_now();

	if (pg_atomic_read_u32(used_at) != now)
		pg_atomic_write_u32(used_at, now);
}

/* Makes the copy the first to give way, unless an older snapshot goes on using it. */
void
bloomx_pool_note_deletion(const BloomxCopyKey *key)
{
	attach();
	LWLockAcquire(&pool->lock.lock, LW_SHARED);

	int number = bloomx_directory_find(&pool->directory, key);

	if (number != BLOOMX_NO_COPY)
		pg_atomic_write_u32(&pool->directory.copies[number].used_at, 0);
	LWLockRelease(&pool->lock.lock);
}

/*
 * Starts a stretch of work on copies, during which those that are found valid stay as
 * they are.  It must be short, and do nothing but read memory.  Nobody else ever shares
 * this process's lock, so readers do not slow each other down.
 */
uint64
bloomx_pool_enter(void)
{
	Assert(pool && bloomx_process_number() < MaxBackends);
	LWLockAcquire(&pool->readers[bloomx_process_number()].lock, LW_SHARED);
	return pg_atomic_read_u64(&pool->evictions);
}

bool
bloomx_pool_recheck(BloomxPoolRef *ref, uint64 evictions)
{
	pg_read_barrier();
	if (pg_atomic_read_u64(&pool->directory.copies[ref->number].generation) !=
		ref->generation)
		return false;
	ref->checked_at = evictions;
	return true;
}

void
bloomx_pool_leave(void)
{
	LWLockRelease(&pool->readers[bloomx_process_number()].lock);
}

/*
 * Call after removing copies, before the lock is released and so before their room can
 * be given out.  Whoever enters after we have had its lock finds those copies invalid.
 */
static void
await_readers(void)
{
	pg_atomic_fetch_add_u64(&pool->evictions, 1);
	for (int i = 0; i < MaxBackends; i++)
	{
		LWLockAcquire(&pool->readers[i].lock, LW_EXCLUSIVE);
		LWLockRelease(&pool->readers[i].lock);
	}
}

/*
 * Other processes keep the segment mapped until they next use the pool, and an idle one
 * never does.  None of them will touch it again, so its pages are given back at once.
 */
static void
retire_segment(void)
{
	lock_mapped(LW_EXCLUSIVE);

	size_t bytes = pool->directory.capacity;

	bloomx_directory_clear_room(&pool->directory,
								(BloomxRoom){BLOOMX_NO_COPY, BLOOMX_NO_COPY});
	await_readers();
	pool->directory.capacity = 0;
	pool->segment_number++;
	LWLockRelease(&pool->lock.lock);
	if (bytes == 0)
		return;
#ifdef MADV_REMOVE
	(void) madvise(mapped_bytes, bytes, MADV_REMOVE);
#endif
	dsm_unpin_segment(dsm_segment_handle(mapped));
}

static void
create_segment(size_t bytes)
{
	dsm_segment *segment = dsm_create(bytes, DSM_CREATE_NULL_IF_MAXSEGMENTS);

	if (segment == NULL)
		return;
	dsm_pin_segment(segment);
	LWLockAcquire(&pool->lock.lock, LW_EXCLUSIVE);
	pool->segment = dsm_segment_handle(segment);
	pool->directory.capacity = bytes;
	pool->segment_number++;
	LWLockRelease(&pool->lock.lock);
	dsm_detach(segment);
}

static size_t
configured_bytes(void)
{
	return (size_t) total_cache_size * 1024;
}

/* Parallel queries need shared memory too, and in a container there is little of it. */
static size_t
allowed_bytes(size_t present)
{
	struct statvfs memory;

	if (dynamic_shared_memory_type != DSM_IMPL_POSIX || statvfs("/dev/shm", &memory) != 0)
		return configured_bytes();
	return Min(configured_bytes(),
			   ((size_t) memory.f_bavail * memory.f_frsize + present) / 2);
}

/* The size to grow to for another copy, or else the present one. */
static size_t
grown_size(size_t present, size_t bytes)
{
	size_t size = present < configured_bytes() ? allowed_bytes(present) : 0;

	/* Growing empties the pool, so it must be worth that. */
	if (size < bytes || size < present + present / 4)
		return present;
	for (int step = 0;
		 step < GROWTH_STEPS && size / GROWTH_FACTOR >= Max(2 * present, present + bytes);
		 step++)
		size /= GROWTH_FACTOR;
	return size;
}

/* Replaces the segment by an empty one, unless somebody else is using or changing it. */
static bool
try_resize(size_t present, size_t bytes)
{
	if (!LWLockConditionalAcquire(&pool->resize_lock.lock, LW_EXCLUSIVE))
		return false;
	LWLockAcquire(&pool->lock.lock, LW_SHARED);

	bool is_free = pool->loads == 0 && pool->directory.capacity == present;

	LWLockRelease(&pool->lock.lock);
	if (is_free)
		retire_segment();
	if (is_free && bytes > 0)
		create_segment(bytes);
	LWLockRelease(&pool->resize_lock.lock);
	return is_free;
}

/* Sets *number to that of an unfilled copy, if there is none yet and room is to be had. */
static BloomxPoolOutcome
try_reserve(const BloomxCopyKey *key, uint32 idle_seconds, BloomxPoolRef *ref,
			int *number)
{
	size_t bytes = TYPEALIGN(PG_CACHE_LINE_SIZE, key->size);
	uint32 now = seconds_now();
	BloomxRoom room;

	if (!LWLockConditionalAcquire(&pool->resize_lock.lock, LW_SHARED))
		return BLOOMX_POOL_IS_BUSY;
	lock_mapped(LW_EXCLUSIVE);

	BloomxPoolOutcome outcome = look_up(key, ref);

	if (outcome == BLOOMX_POOL_LACKS_COPY &&
		bloomx_directory_find_room(&pool->directory, bytes, now - idle_seconds, &room))
	{
		if (bloomx_directory_clear_room(&pool->directory, room))
			await_readers();
		*number = bloomx_directory_add(&pool->directory, key, bytes, room.after);
		pg_atomic_write_u32(&pool->directory.copies[*number].used_at, now);
		pool->loads++;
	}
	LWLockRelease(&pool->lock.lock);
	LWLockRelease(&pool->resize_lock.lock);
	return outcome;
}

static BloomxPoolOutcome
reserve(const BloomxCopyKey *key, BloomxPoolRef *ref, int *number)
{
	lock_mapped(LW_SHARED);

	size_t present = pool->directory.capacity;

	LWLockRelease(&pool->lock.lock);

	size_t bytes = TYPEALIGN(PG_CACHE_LINE_SIZE, key->size);
	size_t size =
		present > configured_bytes() ? grown_size(0, bytes) : grown_size(present, bytes);

	if (size >= present)
	{
		BloomxPoolOutcome outcome =
			try_reserve(key, size > present ? IDLE_SECONDS_BEFORE_GROWTH : IDLE_SECONDS,
						ref, number);

		if (outcome != BLOOMX_POOL_LACKS_COPY || *number != BLOOMX_NO_COPY ||
			size == present)
			return outcome;
	}
	return try_resize(present, size) ? try_reserve(key, IDLE_SECONDS, ref, number)
									 : BLOOMX_POOL_IS_BUSY;
}

/* Runs after an error, and when the process is told to exit.  Nobody has read the copy. */
static void
abandon_load(int code, Datum number)
{
	LWLockAcquire(&pool->lock.lock, LW_EXCLUSIVE);
	bloomx_directory_remove(&pool->directory, DatumGetInt32(number));
	pool->loads--;
	LWLockRelease(&pool->lock.lock);
}

/*
 * Finds the value's copy, or makes one if there is room.  No lock is held while it fills.
 */
BloomxPoolOutcome
bloomx_pool_load(const BloomxCopyKey *key, BloomxFill fill, void *arg, BloomxPoolRef *ref)
{
	int number = BLOOMX_NO_COPY;
	BloomxPoolOutcome outcome = reserve(key, ref, &number);
	BloomxPoolRef unfilled;

	if (number == BLOOMX_NO_COPY)
		return outcome;
	refer_to(number, &unfilled);
	PG_ENSURE_ERROR_CLEANUP(abandon_load, Int32GetDatum(number));
	{
		fill(unfilled.bytes, arg);
	}
	PG_END_ENSURE_ERROR_CLEANUP(abandon_load, Int32GetDatum(number));
	LWLockAcquire(&pool->lock.lock, LW_EXCLUSIVE);
	pool->directory.copies[number].is_filled = true;
	pool->loads--;
	LWLockRelease(&pool->lock.lock);
	*ref = unfilled;
	return BLOOMX_POOL_HAS_COPY;
}
