/*
 * chunks.c
 *	  Reading slices of a TOAST value, through its index or straight from its pages.
 *
 * The caller's snapshot must see the value's row during each call.
 *
 * Slices are read many at a time.  First the places of all their chunks are found, and
 * the pages are asked for, so that reads of the disk overlap.
 *
 * If the pages are in memory, most of the time goes into the index.  A map from chunk
 * number to TID saves that.  The chunks of a visible value are neither removed nor
 * changed, and only a rewrite of the table moves them.  Still a place is only a hint:
 * each chunk must carry the expected value id and number, or else the slice is read in
 * the usual way.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/heaptoast.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/toast_internals.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "statement.h"
#include "value/value.h"

#define CHUNK_BYTES ((size_t) TOAST_MAX_CHUNK_SIZE)
#define CACHE_LINE_BYTES 64
#define ALL_CHUNKS (-1)

/* The columns of a TOAST table, none of which is ever null. */
typedef struct Chunk
{
	Oid value_id;
	uint32 number;
	char data[FLEXIBLE_ARRAY_MEMBER]; /* a varlena */
} Chunk;

#define CHUNK_DATA_OFFSET (MAXALIGN(SizeofHeapTupleHeader) + sizeof(Chunk) + VARHDRSZ)

/*
 * Chunks that follow each other in the table as they do in the value.  Each page after
 * the first is full of them.
 */
typedef struct Extent
{
	uint32 first_chunk;
	ItemPointerData first_tid;
} Extent;

struct BloomxChunkMap
{
	Oid file;
	BlockNumber last_block;
	uint64 checked_in; /* the last statement that found that block in the file */
	bool is_outdated;
	uint32 extent_count;
	Extent extents[FLEXIBLE_ARRAY_MEMBER];
};

/* The part of a slice that lies in one chunk. */
typedef struct Piece
{
	BloomxSlice slice;
	size_t value_size;
	Oid value_id;
	Buffer page;
	ItemPointerData tid;
} Piece;

/* The pieces whose pages are asked for together.  Most slices of a probe are one piece. */
#define MAX_PIECES (2 * BLOOMX_MAX_SLICES)

/* The pieces whose pages are pinned at once.  A temporary table may have few buffers. */
#define MAX_PINNED 32

/* A TOAST table that is being read.  The index is opened when it is first needed. */
typedef struct Source
{
	Relation table;
	Relation index;
	IndexScanDesc scan;
} Source;

/*
 * The server refuses to read TOAST unless some snapshot is in use, and none is just
 * after a procedure's COMMIT.  Returns true if the caller must pop the one pushed here.
 */
bool
bloomx_ensure_snapshot(Datum value)
{
	if (!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)) ||
		HaveRegisteredOrActiveSnapshot())
		return false;
	PushActiveSnapshot(GetTransactionSnapshot());
	return true;
}

/* Is it stored apart from its row, and not compressed? */
bool
bloomx_is_sliceable(const struct varlena *datum)
{
	struct varatt_external pointer;

	if (!VARATT_IS_EXTERNAL_ONDISK(datum))
		return false;
	VARATT_EXTERNAL_GET_POINTER(pointer, datum);
	return !VARATT_EXTERNAL_IS_COMPRESSED(pointer);
}

/* Copies `length` bytes, from `offset` in the filter, to `buffer`. */
void
bloomx_read_slice(Datum value, size_t offset, size_t length, uint8 *buffer)
{
	bool pushed = bloomx_ensure_snapshot(value);
	struct varlena *slice = PG_DETOAST_DATUM_SLICE(value, offset, length);

	if (pushed)
		PopActiveSnapshot();
	if (VARSIZE_ANY_EXHDR(slice) != length)
		bloomx_check_stored(BLOOMX_BAD_LENGTH);
	memcpy(buffer, VARDATA_ANY(slice), length);
	pfree(slice);
}

static inline struct varatt_external
pointer_of(const struct varlena *datum)
{
	struct varatt_external pointer;

	VARATT_EXTERNAL_GET_POINTER(pointer, datum);
	return pointer;
}

/*
 * Starts a scan of the index for one chunk of a value, or for ALL_CHUNKS.  Those come in
 * order, so their numbers need not be read.  False if the table is no heap.  A source is
 * used for one of the two kinds of scan.
 */
static bool
look_up(Source *source, Oid value_id, int32 number)
{
	ScanKeyData keys[2];
	int key_count = number == ALL_CHUNKS ? 1 : 2;

	if (source->table->rd_tableam != GetHeapamTableAmRoutine())
		return false;
	if (source->index == NULL)
	{
		source->index = index_open(toast_get_valid_index(RelationGetRelid(source->table),
														 AccessShareLock),
								   AccessShareLock);
		source->scan =
			bloomx_index_beginscan(source->table, source->index, SnapshotAny, key_count);
	}
	Assert(source->scan->numberOfKeys == key_count);
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value_id));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(number));
	index_rescan(source->scan, keys, key_count, NULL, 0);
	return true;
}

/* False if the index cannot tell where the chunk is. */
static bool
find_chunk(Source *source, Oid value_id, size_t number, ItemPointer tid)
{
	if (!look_up(source, value_id, (int32) number) ||
		index_getnext_tid(source->scan, ForwardScanDirection) == NULL)
		return false;
	*tid = source->scan->xs_heaptid;
	return true;
}

static void
close_source(const Source *source)
{
	if (source->index)
	{
		index_endscan(source->scan);
		index_close(source->index, AccessShareLock);
	}
	table_close(source->table, AccessShareLock);
}

/* Where a chunk is, if the extent reaches as far as that. */
static inline void
place_in_extent(const Extent *extent, size_t number, ItemPointer tid)
{
	size_t slot = ItemPointerGetOffsetNumber(&extent->first_tid) - FirstOffsetNumber +
				  number - extent->first_chunk;

	*tid = extent->first_tid;
	if (number > extent->first_chunk)
		ItemPointerSet(tid,
					   ItemPointerGetBlockNumber(tid) + slot / EXTERN_TUPLES_PER_PAGE,
					   FirstOffsetNumber + slot % EXTERN_TUPLES_PER_PAGE);
}

static inline void
place_in_map(const BloomxChunkMap *map, size_t number, ItemPointer tid)
{
	const Extent *extent = map->extents;

	for (uint32 count = map->extent_count; count > 1; count -= count / 2)
		if (extent[count / 2].first_chunk <= number)
			extent += count / 2;
	place_in_extent(extent, number, tid);
}

static void
add_to_map(BloomxChunkMap *map, size_t number, ItemPointer tid)
{
	ItemPointerData expected;

	map->last_block = Max(map->last_block, ItemPointerGetBlockNumber(tid));
	if (number > 0)
		place_in_extent(&map->extents[map->extent_count - 1], number, &expected);
	if (number == 0 || memcmp(&expected, tid, sizeof(expected)) != 0)
		map->extents[map->extent_count++] = (Extent){(uint32) number, *tid};
}

/* Maps an external, uncompressed value, as one allocation in CurrentMemoryContext. */
BloomxChunkMap *
bloomx_map_chunks(const struct varlena *datum)
{
	Assert(bloomx_is_sliceable(datum));

	struct varatt_external pointer = pointer_of(datum);
	size_t count = (VARATT_EXTERNAL_GET_EXTSIZE(pointer) + CHUNK_BYTES - 1) / CHUNK_BYTES;
	BloomxChunkMap *map = palloc(sizeof(BloomxChunkMap) + count * sizeof(Extent));
	Source source = {.table = table_open(pointer.va_toastrelid, AccessShareLock)};

	*map = (BloomxChunkMap){.file = source.table->rd_rel->relfilenode,
							.is_outdated =
								!look_up(&source, pointer.va_valueid, ALL_CHUNKS)};
	for (size_t number = 0; number < count && !map->is_outdated; number++)
	{
		ItemPointer tid = index_getnext_tid(source.scan, ForwardScanDirection);

		if (tid == NULL)
			map->is_outdated = true;
		else
			add_to_map(map, number, tid);
	}
	close_source(&source);
	return map;
}

/* Moves a map to longer-lived memory, and returns its new address. */
BloomxChunkMap *
bloomx_keep_map(BloomxChunkMap *map, MemoryContext memory)
{
	size_t bytes = sizeof(BloomxChunkMap) + map->extent_count * sizeof(Extent);
	BloomxChunkMap *kept = memcpy(MemoryContextAlloc(memory, bytes), map, bytes);

	pfree(map);
	return kept;
}

/* Has a read found the map to be wrong?  Reads through it are then right, but slow. */
bool
bloomx_map_is_outdated(const BloomxChunkMap *map)
{
	return map->is_outdated;
}

/* Makes sure that the map names no page beyond the end of the table. */
static void
check_file(BloomxChunkMap *map, Relation toast, uint64 statement)
{
	if (map->file != toast->rd_rel->relfilenode ||
		(map->checked_in != statement &&
		 map->last_block >= RelationGetNumberOfBlocks(toast)))
		map->is_outdated = true;
	map->checked_in = statement;
}

/* The page need not be locked, since a wrong address does no harm here. */
static void
prefetch_piece(const Piece *piece)
{
	Page page = BufferGetPage(piece->page);
	ItemId item = PageGetItemId(page, ItemPointerGetOffsetNumber(&piece->tid));
	const char *tuple = (const char *) page + ItemIdGetOffset(item);
	const char *first = tuple + CHUNK_DATA_OFFSET + piece->slice.offset % CHUNK_BYTES;

	__builtin_prefetch(tuple);
	__builtin_prefetch(tuple + CHUNK_DATA_OFFSET - 1);
	for (size_t at = 0; at < piece->slice.length; at += CACHE_LINE_BYTES)
		__builtin_prefetch(first + at);
	__builtin_prefetch(first + piece->slice.length - 1);
}

/* False if the locked page does not have the chunk where the map says. */
static bool
copy_piece(const Piece *piece)
{
	const BloomxSlice *slice = &piece->slice;
	Page page = BufferGetPage(piece->page);
	OffsetNumber place = ItemPointerGetOffsetNumber(&piece->tid);
	size_t number = slice->offset / CHUNK_BYTES;
	size_t bytes = Min(CHUNK_BYTES, piece->value_size - number * CHUNK_BYTES);

	if (place > PageGetMaxOffsetNumber(page))
		return false;

	ItemId item = PageGetItemId(page, place);

	if (!ItemIdIsNormal(item) || ItemIdGetLength(item) != CHUNK_DATA_OFFSET + bytes)
		return false;

	const char *tuple = (const char *) PageGetItem(page, item);
	const Chunk *chunk = (const Chunk *) (tuple + MAXALIGN(SizeofHeapTupleHeader));

	if (chunk->value_id != piece->value_id || chunk->number != number ||
		!VARATT_IS_4B_U(chunk->data))
		return false;
	memcpy(slice->buffer, tuple + CHUNK_DATA_OFFSET + slice->offset % CHUNK_BYTES,
		   slice->length);
	return true;
}

static void
read_through_index(const BloomxSlice *slice)
{
	bloomx_read_slice(PointerGetDatum(slice->datum), slice->offset, slice->length,
					  slice->buffer);
}

/* Each loop asks for the memory that the next will need. */
static void
read_pinned(Relation toast, Piece *pieces, int count)
{
	bool is_copied[MAX_PINNED];

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < count; i++)
	{
		BlockNumber block = ItemPointerGetBlockNumber(&pieces[i].tid);

		if (i > 0 && block == ItemPointerGetBlockNumber(&pieces[i - 1].tid))
			pieces[i].page = pieces[i - 1].page;
		else
			pieces[i].page = ReadBuffer(toast, block);
		__builtin_prefetch(BufferGetPage(pieces[i].page));
	}
	for (int i = 0; i < count; i++)
		if (pieces[i].slice.length < CHUNK_BYTES)
			prefetch_piece(&pieces[i]);
	for (int i = 0; i < count; i++)
	{
		if (i == 0 || pieces[i].page != pieces[i - 1].page)
			LockBuffer(pieces[i].page, BUFFER_LOCK_SHARE);
		is_copied[i] = copy_piece(&pieces[i]);
		if (i == count - 1 || pieces[i].page != pieces[i + 1].page)
			UnlockReleaseBuffer(pieces[i].page);
	}
	for (int i = 0; i < count; i++)
		if (!is_copied[i])
		{
			if (pieces[i].slice.map)
				pieces[i].slice.map->is_outdated = true;
			read_through_index(&pieces[i].slice);
		}
}

/*
 * The operating system reads consecutive pages ahead by itself, and the first is needed
 * at once.
 */
static void
read_pieces(Relation toast, Piece *pieces, int count)
{
	for (int i = 1; i < count; i++)
	{
		BlockNumber block = ItemPointerGetBlockNumber(&pieces[i].tid);

		if (block - ItemPointerGetBlockNumber(&pieces[i - 1].tid) > 1)
			PrefetchBuffer(toast, MAIN_FORKNUM, block);
	}
	for (int done = 0; done < count; done += MAX_PINNED)
		read_pinned(toast, pieces + done, Min(count - done, MAX_PINNED));
}

/* Finds the place of the chunk in which the piece starts. */
static inline bool
place_piece(Source *source, Piece *piece)
{
	const BloomxChunkMap *map = piece->slice.map;
	size_t number = piece->slice.offset / CHUNK_BYTES;

	if (map == NULL || map->is_outdated)
		return find_chunk(source, piece->value_id, number, &piece->tid);
	place_in_map(map, number, &piece->tid);
	return true;
}

/* Reads slices of values that are all in one TOAST table. */
static void
read_from_table(const BloomxSlice *slices, int count)
{
	Source source = {
		.table = table_open(pointer_of(slices->datum).va_toastrelid, AccessShareLock)};
	uint64 statement = bloomx_statement();
	Piece pieces[MAX_PIECES];
	int waiting = 0;

	for (int i = 0; i < count; i++)
	{
		BloomxSlice rest = slices[i];
		struct varatt_external pointer = pointer_of(rest.datum);
		size_t size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);

		Assert(bloomx_is_sliceable(rest.datum) && rest.offset + rest.length <= size);
		if (rest.map)
			check_file(rest.map, source.table, statement);
		while (rest.length > 0)
		{
			size_t length = Min(rest.length, CHUNK_BYTES - rest.offset % CHUNK_BYTES);

			pieces[waiting] = (Piece){.slice = rest,
									  .value_id = pointer.va_valueid,
									  .value_size = size};
			if (!place_piece(&source, &pieces[waiting]))
				break;
			pieces[waiting++].slice.length = length;
			rest.offset += length;
			rest.buffer += length;
			rest.length -= length;
			if (waiting == MAX_PIECES)
			{
				read_pieces(source.table, pieces, waiting);
				waiting = 0;
			}
		}
		if (rest.length > 0)
			read_through_index(&rest);
	}
	read_pieces(source.table, pieces, waiting);
	close_source(&source);
}

/*
 * Fills the buffers of up to BLOOMX_MAX_SLICES slices, overlapping the waits for their
 * pages.
 */
void
bloomx_read_slices(const BloomxSlice *slices, int count)
{
	Assert(count <= BLOOMX_MAX_SLICES);
	for (int first = 0, end = 0; first < count; first = end)
	{
		while (end < count && pointer_of(slices[end].datum).va_toastrelid ==
								  pointer_of(slices[first].datum).va_toastrelid)
			end++;
		read_from_table(slices + first, end - first);
	}
}

/*
 * Reads stored bytes of an external value whose writer may have rolled back, and whose
 * chunks can then go at any time.  Returns false if one is missing.
 */
bool
bloomx_try_read_chunks(const struct varlena *datum, size_t offset, size_t length,
					   uint8 *buffer)
{
	struct varatt_external pointer;
	ScanKeyData keys[2];

	Assert(VARATT_IS_EXTERNAL_ONDISK(datum));
	VARATT_EXTERNAL_GET_POINTER(pointer, datum);
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(pointer.va_valueid));
	ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_INT4GE,
				Int32GetDatum((int32) (offset / CHUNK_BYTES)));

	Relation toast = table_open(pointer.va_toastrelid, AccessShareLock);
	Relation index =
		index_open(toast_get_valid_index(pointer.va_toastrelid, AccessShareLock),
				   AccessShareLock);
	SysScanDesc scan =
		systable_beginscan_ordered(toast, index, SnapshotAny, lengthof(keys), keys);

	for (HeapTuple row;
		 length > 0 &&
		 (row = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL;)
	{
		const Chunk *chunk = (const Chunk *) GETSTRUCT(row);
		size_t start = offset % CHUNK_BYTES, bytes = Min(length, CHUNK_BYTES - start);

		CHECK_FOR_INTERRUPTS();
		if (chunk->number != offset / CHUNK_BYTES ||
			VARSIZE_ANY_EXHDR(chunk->data) < start + bytes)
			break;
		memcpy(buffer, VARDATA_ANY(chunk->data) + start, bytes);
		buffer += bytes;
		offset += bytes;
		length -= bytes;
	}
	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(toast, AccessShareLock);
	return length == 0;
}
