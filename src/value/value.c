/*
 * value.c
 *	  Between bloom datums and the core's filters.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "nodes/execnodes.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "core/host.h"
#include "value/chunks.h"
#include "value/errors.h"
#include "value/value.h"

Datum
bloomx_shapeless_datum(double p, BloomxKeyType key_type)
{
	BloomxFilter filter;

	bloomx_make_exact(&filter, (BloomxShape){.p = p}, key_type, NULL, 0);
	return bloomx_filter_datum(&filter);
}

void
bloomx_make_empty(BloomxFilter *filter, BloomxShape shape, BloomxKeyType key_type)
{
	if (shape.p == 0)
		bloomx_make_hash_list(filter, key_type, NULL, 0);
	else
		bloomx_make_exact(filter, shape, key_type, NULL, 0);
}

size_t
bloomx_datum_size(Datum value)
{
	return toast_raw_datum_size(value) - VARHDRSZ;
}

/*
 * The server refuses to read TOAST unless some snapshot is in use, and none is just
 * after a procedure's COMMIT.  Returns true if the caller must pop the one pushed here.
 */
static bool
ensure_snapshot(Datum value)
{
	if (!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)) ||
		HaveRegisteredOrActiveSnapshot())
		return false;
	PushActiveSnapshot(GetTransactionSnapshot());
	return true;
}

void
bloomx_read_slice(Datum value, size_t offset, size_t length, uint8 *buffer)
{
	bool pushed = ensure_snapshot(value);
	struct varlena *slice = PG_DETOAST_DATUM_SLICE(value, offset, length);

	if (pushed)
		PopActiveSnapshot();
	if (VARSIZE_ANY_EXHDR(slice) != length)
		bloomx_check_stored(BLOOMX_BAD_LENGTH);
	memcpy(buffer, VARDATA_ANY(slice), length);
	pfree(slice);
}

void
bloomx_read_header(BloomxFilter *filter, Datum value, uint8 *buffer)
{
	size_t size = bloomx_datum_size(value);

	bloomx_read_slice(value, 0, Min(size, BLOOMX_MAX_HEADER_BYTES), buffer);
	bloomx_check_stored(bloomx_parse(filter, buffer, size));
}

static void
fetch_all(const struct varlena *datum, uint8 *buffer)
{
	BloomxSlice all = {.map = bloomx_map_chunks(datum),
					   .length = bloomx_datum_size(PointerGetDatum(datum)),
					   .buffer = buffer};

	bloomx_read_slices(&all, 1);
	pfree(all.map);
}

/*
 * As detoast_attr(), but into huge pages, and placed so that the blocks, which
 * are the filter's last bytes, start on cache lines.
 */
static struct varlena *
fetch_aligned(const struct varlena *datum, const struct varatt_external *pointer)
{
	int32 size = (int32) VARATT_EXTERNAL_GET_EXTSIZE(*pointer);
	char *memory = bloomx_host_alloc(VARHDRSZ + size + PG_CACHE_LINE_SIZE);
	char *end = (char *) TYPEALIGN(PG_CACHE_LINE_SIZE, memory + VARHDRSZ + size);
	struct varlena *value =
		(struct varlena *) TYPEALIGN_DOWN(ALIGNOF_INT, end - size - VARHDRSZ);

	SET_VARSIZE(value, VARHDRSZ + size);
	fetch_all(datum, (uint8 *) value + VARHDRSZ);
	return value;
}

void
bloomx_read_into(BloomxFilter *filter, Datum value, uint8 *buffer)
{
	bool pushed = ensure_snapshot(value);

	fetch_all((struct varlena *) DatumGetPointer(value), buffer);
	if (pushed)
		PopActiveSnapshot();
	bloomx_check_stored(bloomx_parse(filter, buffer, bloomx_datum_size(value)));
	bloomx_check_stored(bloomx_check_digest(filter));
}

void
bloomx_read_whole(BloomxFilter *filter, Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	struct varlena *whole = NULL;
	bool pushed = ensure_snapshot(value);

	if (VARATT_IS_EXTERNAL_ONDISK(stored))
	{
		struct varatt_external pointer;

		VARATT_EXTERNAL_GET_POINTER(pointer, stored);
		if (!VARATT_EXTERNAL_IS_COMPRESSED(pointer))
			whole = fetch_aligned(stored, &pointer);
	}
	if (whole == NULL)
		whole = pg_detoast_datum_packed(stored);
	if (pushed)
		PopActiveSnapshot();
	bloomx_check_stored(
		bloomx_parse(filter, (uint8 *) VARDATA_ANY(whole), VARSIZE_ANY_EXHDR(whole)));

	/* Cheap beside the read, and keeps an add from signing damaged bits anew. */
	if (whole != stored)
		bloomx_check_stored(bloomx_check_digest(filter));
}

bool
bloomx_is_local_split(FunctionCallInfo fcinfo)
{
	const AggState *node = (const AggState *) fcinfo->context;

	return node && IsA(node, AggState) && node->aggsplit != AGGSPLIT_SIMPLE;
}
