/*
 * value.c
 *	  Between bloom datums and the core's filters.
 *
 * The reads raise an error for a damaged value, and need no active snapshot.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "nodes/execnodes.h"
#include "utils/snapmgr.h"

#include "core/host.h"
#include "value/value.h"

/* An empty filter that takes n from its first keys; or, if p is 0, one that takes no keys. */
Datum
bloomx_shapeless_datum(double p, BloomxKeyType key_type)
{
	BloomxFilter filter;

	bloomx_make_exact(&filter, (BloomxShape){.p = p}, key_type, NULL, 0);
	return bloomx_filter_datum(&filter);
}

/* Makes a sealed, empty filter: of whole hashes if p is 0, and otherwise of that shape. */
void
bloomx_make_empty(BloomxFilter *filter, BloomxShape shape, BloomxKeyType key_type)
{
	if (shape.p == 0)
		bloomx_make_hash_list(filter, key_type, NULL, 0);
	else
		bloomx_make_exact(filter, shape, key_type, NULL, 0);
}

/* The filter's size, without reading it. */
size_t
bloomx_datum_size(Datum value)
{
	return toast_raw_datum_size(value) - VARHDRSZ;
}

/* Reads just the header, into a buffer of BLOOMX_MAX_HEADER_BYTES. */
void
bloomx_read_header(BloomxFilter *filter, Datum value, uint8 *buffer)
{
	size_t size = bloomx_datum_size(value);

	bloomx_read_slice(value, 0, Min(size, BLOOMX_MAX_HEADER_BYTES), buffer);
	bloomx_check_stored(bloomx_parse(filter, buffer, size));
}

/* Reads an external value that is not compressed, into a buffer of its size. */
void
bloomx_read_into(BloomxFilter *filter, Datum value, uint8 *buffer)
{
	bool pushed = bloomx_ensure_snapshot(value);
	const struct varlena *datum = (struct varlena *) DatumGetPointer(value);
	BloomxSlice all = {.datum = datum,
					   .map = bloomx_map_chunks(datum),
					   .length = bloomx_datum_size(value),
					   .buffer = buffer};

	bloomx_read_slices(&all, 1);
	pfree(all.map);
	if (pushed)
		PopActiveSnapshot();
	bloomx_check_stored(bloomx_parse(filter, buffer, all.length));

	/* Cheap beside the read, and keeps an add from signing damaged bits anew. */
	bloomx_check_stored(bloomx_check_digest(filter));
}

/*
 * Brings the whole filter into the current memory context, unless the datum
 * holds it already.  Treat its bytes as read-only, and do not pfree them.
 */
void
bloomx_read_whole(BloomxFilter *filter, Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);

	/* The blocks are the filter's last bytes, and are to start on cache lines. */
	if (bloomx_is_sliceable(stored))
	{
		size_t size = bloomx_datum_size(value);
		char *end = (char *) CACHELINEALIGN(
			(char *) bloomx_host_alloc(VARHDRSZ + size + PG_CACHE_LINE_SIZE) + VARHDRSZ +
			size);
		char *copy = (char *) TYPEALIGN_DOWN(ALIGNOF_INT, end - size - VARHDRSZ);

		SET_VARSIZE(copy, VARHDRSZ + size);
		bloomx_read_into(filter, value, (uint8 *) copy + VARHDRSZ);
		return;
	}

	bool pushed = bloomx_ensure_snapshot(value);
	struct varlena *whole = pg_detoast_datum_packed(stored);

	if (pushed)
		PopActiveSnapshot();
	bloomx_check_stored(
		bloomx_parse(filter, (uint8 *) VARDATA_ANY(whole), VARSIZE_ANY_EXHDR(whole)));
	if (whole != stored)
		bloomx_check_stored(bloomx_check_digest(filter));
}

/*
 * Did PostgreSQL itself split the aggregate that calls this support function?  If not,
 * Citus did, and a partial state comes from another server or from the user.
 */
bool
bloomx_is_local_split(FunctionCallInfo fcinfo)
{
	const AggState *node = (const AggState *) fcinfo->context;

	return node && IsA(node, AggState) && node->aggsplit != AGGSPLIT_SIMPLE;
}
