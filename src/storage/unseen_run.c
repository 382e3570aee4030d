/*
 * unseen_run.c
 *	  Runs of the log that a snapshot does not see.
 *
 * No snapshot protects such a run.  If its writer rolls back, its TOAST chunks can be
 * removed at once, even while they are being read.  So it is not read as other values
 * are.  A run that has gone in that way has no keys.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/transam.h"
#include "access/xact.h"
#include "storage/procarray.h"
#include "utils/datum.h"

#include "storage/head.h"

/* A probe in place takes as long as reading so many bytes of the whole. */
#define BYTES_PER_PROBE 8192

#define KEYS_AT_ONCE 256

/* What this transaction has read of a run that is stored apart from its row. */
typedef struct Content
{
	BloomxLink link;
	MemoryContext memory;
	BloomxUnseenRun run;
	bool is_gone;
	bool is_whole;
	size_t probes;
	BloomxFilter list;
	uint8 header[BLOOMX_MAX_HEADER_BYTES];
} Content;

static dlist_head contents = DLIST_STATIC_INIT(contents);

static void
check_list(const BloomxUnseenRun *run, const BloomxFilter *list, BloomxStatus status)
{
	if (status != BLOOMX_OK || !bloomx_is_hash_list(list) || list->digest != run->digest)
		bloomx_report_damage(run->relid, "A row of its log does not match its checksum.");
}

static void
parse_whole(const BloomxUnseenRun *run, BloomxFilter *list, struct varlena *value)
{
	value = pg_detoast_datum_packed(value);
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
	if (!VARATT_IS_EXTERNAL_ONDISK(run->datum))
		parse_whole(run, run->list = palloc(sizeof(BloomxFilter)), run->datum);
	return run;
}

/* A BloomxFetch.  The answers that are made of zeroes are thrown away. */
static void
fetch(const void *source, size_t offset, size_t length, uint8_t *buffer)
{
	Content *content = (Content *) source;

	if (!content->is_gone &&
		bloomx_try_read_chunks(content->run.datum, offset, length, buffer))
		return;
	if (!content->is_gone && (TransactionIdIsInProgress(content->run.writer) ||
							  TransactionIdDidCommit(content->run.writer)))
		check_list(&content->run, NULL, BLOOMX_BAD_LENGTH);
	content->is_gone = true;
	memset(buffer, 0, length);
}

static void
read_whole(Content *content)
{
	struct varatt_external pointer;

	VARATT_EXTERNAL_GET_POINTER(pointer, content->run.datum);

	size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
	MemoryContext caller = MemoryContextSwitchTo(content->memory);
	struct varlena *value = palloc(VARHDRSZ + size);

	if (VARATT_EXTERNAL_IS_COMPRESSED(pointer))
		SET_VARSIZE_COMPRESSED(value, VARHDRSZ + size);
	else
		SET_VARSIZE(value, VARHDRSZ + size);
	fetch(content, 0, size, (uint8 *) VARDATA(value));
	if (!content->is_gone)
		parse_whole(&content->run, &content->list, value);
	content->is_whole = true;
	MemoryContextSwitchTo(caller);
}

/* A run that is stored apart is larger than any header. */
static Content *
open_content(const BloomxUnseenRun *run)
{
	MemoryContext memory =
		AllocSetContextCreate(TopTransactionContext, "bloomx unseen run",
							  ALLOCSET_SMALL_SIZES);
	Content *content = MemoryContextAlloc(memory, sizeof(Content));
	size_t size = bloomx_datum_size(PointerGetDatum(run->datum));

	*content = (Content){.memory = memory, .run = *run};
	content->run.datum = memcpy(MemoryContextAlloc(memory, TOAST_POINTER_SIZE),
								run->datum, TOAST_POINTER_SIZE);
	if (!bloomx_is_sliceable(run->datum) || size <= BLOOMX_MAX_HEADER_BYTES)
		read_whole(content);
	else
	{
		fetch(content, 0, sizeof(content->header), content->header);
		if (!content->is_gone)
			check_list(run, &content->list,
					   bloomx_parse(&content->list, content->header, size));
	}
	bloomx_link(&contents, &content->link, memory);
	return content;
}

/* The result lasts until the next call.  Runs whose writers have ended are rarely needed. */
static Content *
content_of(const BloomxUnseenRun *run)
{
	dlist_mutable_iter place;

	dlist_foreach_modify (place, &contents)
	{
		Content *content = dlist_container(Content, link.node, place.cur);

		if (content->run.digest == run->digest && content->run.writer == run->writer)
			return content;
	}
	dlist_foreach_modify (place, &contents)
		if (!TransactionIdIsInProgress(
				dlist_container(Content, link.node, place.cur)->run.writer))
			MemoryContextDelete(dlist_container(Content, link.node, place.cur)->memory);
	return open_content(run);
}

/* Does the run have a count below zero? */
bool
bloomx_may_subtract(const BloomxUnseenRun *run)
{
	return (run->list ? run->list : &content_of(run)->list)->counts.has_negative;
}

static void
add_count(BloomxTally tally, void *sum)
{
	*(int64 *) sum += tally.count;
}

/* Says which of the hashes the run has, and with what counts. */
void
bloomx_probe_unseen(const BloomxUnseenRun *run, const BloomxLayout *layout,
					const uint64_t *hashes, size_t count, bool *found, int64 *counts)
{
	Content *content = run->list ? NULL : content_of(run);
	const BloomxFilter *list = content ? &content->list : run->list;
	BloomxRoute routes[KEYS_AT_ONCE];

	if (content && !content->is_whole &&
		(content->probes += count) * BYTES_PER_PROBE >= list->size)
		read_whole(content);

	BloomxFetch way = content && !content->is_whole ? fetch : NULL;

	for (size_t done = 0; done < count && !(content && content->is_gone);
		 done += KEYS_AT_ONCE)
	{
		size_t step = Min(count - done, KEYS_AT_ONCE);

		for (size_t i = 0; i < step; i++)
			routes[i] = bloomx_route_of(layout, hashes[done + i]);
		if (way == NULL)
			bloomx_contains_each(list, routes, step, found + done);
		for (size_t i = 0; i < step; i++)
		{
			if (way)
				found[done + i] =
					bloomx_contains_by_slices(list, routes[i], way, content);
			counts[done + i] = found[done + i] && !bloomx_is_counted_list(list);
			if (found[done + i] && bloomx_is_counted_list(list))
				bloomx_visit_tallies(list, routes[i], way, content, add_count,
									 &counts[done + i]);
		}
	}
	if (content && content->is_gone)
	{
		memset(found, false, count);
		memset(counts, 0, count * sizeof(int64));
	}
}
