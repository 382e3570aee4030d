/*
 * unseen_run.c
 *	  Runs of the log that a snapshot does not see.
 *
 * No snapshot protects such a run.  If its writer rolls back, its TOAST chunks can be
 * removed at once, even while they are being read.  A view that is kept can also outlast
 * the run's commit and its merge.  So it is not read as other values are.  A run that has
 * gone seems to have every key with a count of zero, which sends its reader to the rows.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "storage/procarray.h"
#include "utils/datum.h"

#include "core/hash.h"
#include "storage/head.h"

/* A probe in place takes as long as reading so many bytes of the whole. */
#define BYTES_PER_PROBE 8192

/* A run up to this size is not worth a place in the pool. */
#define MAX_SMALL_BYTES 16384

#define KEYS_AT_ONCE 256

/* What has been read of a run that is stored apart from its row. */
struct BloomxUnseenContent
{
	MemoryContext memory;
	bool is_open; /* so that the list has its header */
	bool is_gone;
	BloomxPlace place;
	BloomxPoolRef ref;
	struct varlena *copy; /* if that is private */
	size_t probes;        /* in place */
	BloomxFilter list;
};

typedef struct BloomxUnseenContent Content;

static void
check_list(const BloomxUnseenRun *run, const BloomxFilter *list, BloomxStatus status)
{
	if (status != BLOOMX_OK || !bloomx_is_hash_list(list) || list->digest != run->digest)
		bloomx_report_damage(run->relid, "A row of its log does not match its checksum.");
}

static void
parse_whole(const BloomxUnseenRun *run, BloomxFilter *list, struct varlena *value)
{
	check_list(run, list,
			   bloomx_parse(list, (uint8 *) VARDATA_ANY(value),
							VARSIZE_ANY_EXHDR(value)));
}

/* Copies what is needed of the row into the current memory context. */
BloomxUnseenRun *
bloomx_unseen_run(Oid relid, const BloomxRow *row)
{
	BloomxUnseenRun *run = palloc(sizeof(BloomxUnseenRun));
	Datum value = row->filter ? row->filter : row->hashes;

	*run =
		(BloomxUnseenRun){.writer = row->writer, .relid = relid, .digest = row->digest};
	if (value == 0)
		check_list(run, NULL, BLOOMX_BAD_LENGTH);
	run->datum = (struct varlena *) DatumGetPointer(datumCopy(value, false, -1));
	run->id = bloomx_checksum(row) + bloomx_mix(row->writer);
	if (VARATT_IS_EXTERNAL_ONDISK(run->datum))
		run->id += bloomx_hash_bytes(run->datum, TOAST_POINTER_SIZE);
	else
		parse_whole(run, run->list = palloc(sizeof(BloomxFilter)),
					pg_detoast_datum_packed(run->datum));
	return run;
}

/* For a run that has no list.  It lasts as long as the current memory context. */
BloomxUnseenContent *
bloomx_unseen_content(void)
{
	Content *content = palloc0(sizeof(Content));

	content->memory = CurrentMemoryContext;
	return content;
}

/* A BloomxFetch.  The answers that are made of zeroes are thrown away. */
static void
fetch(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	const BloomxUnseenRun *run = source;

	if (!run->content->is_gone &&
		bloomx_try_read_chunks(run->datum, offset, length, buffer))
		return;
	if (!run->content->is_gone && TransactionIdIsInProgress(run->writer))
		check_list(run, NULL, BLOOMX_BAD_LENGTH);
	run->content->is_gone = true;
	memset(buffer, 0, length);
}

/* Reads into the current memory context.  NULL if the run has gone. */
static struct varlena *
read_stored(const BloomxUnseenRun *run, BloomxFilter *list)
{
	struct varatt_external pointer;

	VARATT_EXTERNAL_GET_POINTER(pointer, run->datum);

	size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
	struct varlena *value = palloc(VARHDRSZ + size);

	if (VARATT_EXTERNAL_IS_COMPRESSED(pointer))
		SET_VARSIZE_COMPRESSED(value, VARHDRSZ + size);
	else
		SET_VARSIZE(value, VARHDRSZ + size);
	fetch(run, 0, size, (uint8 *) VARDATA(value));
	if (run->content->is_gone)
		return NULL;
	parse_whole(run, list, value = pg_detoast_datum_packed(value));
	check_list(run, list, bloomx_check_digest(list));
	return value;
}

static size_t
size_of(const BloomxUnseenRun *run)
{
	return bloomx_datum_size(PointerGetDatum(run->datum));
}

static bool
is_small(const BloomxUnseenRun *run)
{
	return size_of(run) <= MAX_SMALL_BYTES || !bloomx_is_sliceable(run->datum);
}

/* A BloomxLoader whose argument is a list in memory. */
static void
fill_from_list(uint8 *bytes, void *list)
{
	memcpy(bytes, ((BloomxFilter *) list)->bytes, ((BloomxFilter *) list)->size);
}

/* Makes a copy, in the pool if there is room, so that the other claimers have it too. */
static void
load(const BloomxUnseenRun *run)
{
	Content *content = run->content;
	MemoryContext caller = MemoryContextSwitchTo(content->memory);
	BloomxFilter list;
	struct varlena *value = read_stored(run, &list);

	MemoryContextSwitchTo(caller);
	content->probes = 0;
	if (value == NULL)
		return;
	content->list = list;
	content->is_open = true;
	if (!is_small(run) &&
		bloomx_cache_share(run->datum, run->digest, fill_from_list, &list, &content->ref))
	{
		content->place = BLOOMX_IN_POOL;
		pfree(value);
		return;
	}
	content->place = BLOOMX_IN_PRIVATE;
	content->copy = value;
}

/* Gives up a private copy that is too large to keep between transactions. */
void
bloomx_trim_unseen(BloomxUnseenContent *content)
{
	if (content->place != BLOOMX_IN_PRIVATE || content->list.size <= MAX_SMALL_BYTES)
		return;
	pfree(content->copy);
	content->place = BLOOMX_IN_PLACE;
}

/* If this returns true, the list has its bytes until leave_pool(). */
static bool
enter_pool(const BloomxUnseenRun *run)
{
	Content *content = run->content;

	bloomx_pool_note_use(&content->ref);
	if (!bloomx_pool_is_valid(&content->ref, bloomx_pool_enter()))
	{
		bloomx_pool_leave();
		content->place = BLOOMX_IN_PLACE;
		return false;
	}
	if (!content->is_open)
		check_list(run, &content->list,
				   bloomx_parse(&content->list, content->ref.bytes, size_of(run)));
	content->is_open = true;
	content->list.bytes = content->ref.bytes;
	return true;
}

static void
leave_pool(const BloomxUnseenRun *run)
{
	if (run->content && run->content->place == BLOOMX_IN_POOL)
		bloomx_pool_leave();
}

/*
 * Announces probes.  Returns the list, which has its bytes unless the place is
 * BLOOMX_IN_PLACE, or NULL if the run has gone.  Call leave_pool() soon afterwards.
 */
static const BloomxFilter *
begin_access(const BloomxUnseenRun *run, size_t probes)
{
	Content *content = run->content;
	uint8 header[BLOOMX_MAX_HEADER_BYTES];

	if (run->list)
		return run->list;
	if (content->place == BLOOMX_IN_PLACE && !content->is_gone)
	{
		if (!is_small(run) &&
			bloomx_cache_share(run->datum, run->digest, NULL, NULL, &content->ref))
			content->place = BLOOMX_IN_POOL;
		else if (is_small(run) ||
				 (content->probes += probes) * BYTES_PER_PROBE >= size_of(run))
			load(run);
	}
	if (content->place == BLOOMX_IN_POOL && enter_pool(run))
		return &content->list;
	if (!content->is_open)
		fetch(run, 0, sizeof(header), header);
	if (!content->is_open && !content->is_gone)
		check_list(run, &content->list,
				   bloomx_parse(&content->list, header, size_of(run)));
	content->is_open = !content->is_gone;
	return content->is_gone ? NULL : &content->list;
}

/* About how many hashes the run has. */
size_t
bloomx_unseen_hashes(const BloomxUnseenRun *run)
{
	return run->list ? bloomx_hash_count(run->list)
					 : size_of(run) / BLOOMX_BYTES_PER_HASH;
}

/* Gives the whole list, in the current memory context.  False if the run has gone. */
bool
bloomx_read_unseen(const BloomxUnseenRun *run, BloomxFilter *list)
{
	uint8 *bytes = run->list ? NULL : palloc(size_of(run));
	const BloomxFilter *found = begin_access(run, 0);

	if (found == NULL || (run->content && run->content->place == BLOOMX_IN_PLACE))
		return found && read_stored(run, list);
	*list = *found;
	if (bytes)
		list->bytes = memcpy(bytes, found->bytes, found->size);
	leave_pool(run);
	return true;
}

/* Does the run have a count below zero? */
bool
bloomx_may_subtract(const BloomxUnseenRun *run)
{
	const BloomxFilter *list = begin_access(run, 0);

	leave_pool(run);
	return list && list->counts.has_negative;
}

static void
note_tally(BloomxTally tally, void *arg)
{
	BloomxKeyChange *change = arg;

	change->adds |= tally.count > 0;
	change->subtracts |= tally.count < 0;
}

static void
probe_some(const BloomxUnseenRun *run, const BloomxRoute *routes, size_t count,
		   bool *found, BloomxKeyChange *changes)
{
	const BloomxFilter *list = begin_access(run, count);
	BloomxFetch way =
		run->content && run->content->place == BLOOMX_IN_PLACE ? fetch : NULL;

	if (list && way == NULL && count > 1)
		bloomx_contains_each(list, routes, count, found);
	for (size_t i = 0; list && i < count; i++)
	{
		if (way || count == 1)
			found[i] = way ? bloomx_contains_by_slices(list, routes[i], way, run)
						   : bloomx_contains(list, routes[i]);
		changes[i] = (BloomxKeyChange){.adds = found[i] && !bloomx_is_counted_list(list)};
		if (found[i] && bloomx_is_counted_list(list))
			bloomx_visit_tallies(list, routes[i], way, run, note_tally, &changes[i]);
	}
	leave_pool(run);
	if (run->content && run->content->is_gone)
	{
		memset(found, true, count);
		memset(changes, 0, count * sizeof(BloomxKeyChange));
	}
}

/* Says which of the hashes the run has, and what it does to them. */
void
bloomx_probe_unseen(const BloomxUnseenRun *run, const BloomxLayout *layout,
					const uint64_t *hashes, size_t count, bool *found,
					BloomxKeyChange *changes)
{
	BloomxRoute routes[KEYS_AT_ONCE];

	for (size_t done = 0; done < count; done += KEYS_AT_ONCE)
	{
		size_t step = Min(count - done, KEYS_AT_ONCE);

		for (size_t i = 0; i < step; i++)
			routes[i] = bloomx_route_of(layout, hashes[done + i]);
		probe_some(run, routes, step, found + done, changes + done);
	}
}
