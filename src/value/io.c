/*
 * io.c
 *	  Text and binary forms, casts and equality.
 *
 * Every way in goes through the core's one validator.
 */
#include "postgres.h"

#include "nodes/nodes.h"
#include "utils/fmgrprotos.h"

#include "value/text_form.h"
#include "value/value.h"

/* With a soft error context, returns false instead of throwing. */
static bool
accept_input(BloomxStatus status, int code, Node *context)
{
	if (status != BLOOMX_OK)
		errsave(context, errcode(code), errmsg("invalid bloom filter"),
				errdetail("%s", bloomx_describe_damage(status)),
				errhint(
					"Copy the whole value again from its source, or make one with bloom_agg() or bloom_new()."));
	return status == BLOOMX_OK;
}

static Datum
accept_binary(bytea *value)
{
	BloomxFilter filter;

	accept_input(bloomx_validate(&filter, (uint8 *) VARDATA(value),
								 VARSIZE(value) - VARHDRSZ),
				 ERRCODE_INVALID_BINARY_REPRESENTATION, NULL);
	return PointerGetDatum(value);
}

PG_FUNCTION_INFO_V1(bloomx_in);
Datum
bloomx_in(PG_FUNCTION_ARGS)
{
	BloomxFilter filter;

	if (!accept_input(bloomx_parse_text(&filter, PG_GETARG_CSTRING(0)),
					  ERRCODE_INVALID_TEXT_REPRESENTATION, fcinfo->context))
		PG_RETURN_NULL();
	SET_VARSIZE(filter.bytes - VARHDRSZ, VARHDRSZ + filter.size);
	return bloomx_filter_datum(&filter);
}

PG_FUNCTION_INFO_V1(bloomx_out);
Datum
bloomx_out(PG_FUNCTION_ARGS)
{
	BloomxFilter filter;

	bloomx_read_whole(&filter, PG_GETARG_DATUM(0));
	PG_RETURN_CSTRING(bloomx_format_text(&filter));
}

PG_FUNCTION_INFO_V1(bloomx_recv);
Datum
bloomx_recv(PG_FUNCTION_ARGS)
{
	return accept_binary(
		DatumGetByteaP(DirectFunctionCall1(bytearecv, PG_GETARG_DATUM(0))));
}

PG_FUNCTION_INFO_V1(bloomx_send);
Datum
bloomx_send(PG_FUNCTION_ARGS)
{
	PG_RETURN_BYTEA_P(PG_GETARG_BYTEA_P_COPY(0));
}

PG_FUNCTION_INFO_V1(bloomx_from_bytea);
Datum
bloomx_from_bytea(PG_FUNCTION_ARGS)
{
	return accept_binary(PG_GETARG_BYTEA_P(0));
}

static uint64
read_digest(Datum value)
{
	uint8 header[BLOOMX_MAX_HEADER_BYTES];
	BloomxFilter filter;

	bloomx_read_header(&filter, value, header);
	return filter.digest;
}

/* Filters are equal if their bytes are.  Unequal ones are rarely read past the header. */
static bool
arguments_are_equal(FunctionCallInfo fcinfo)
{
	if (read_digest(PG_GETARG_DATUM(0)) != read_digest(PG_GETARG_DATUM(1)))
		return false;

	bytea *a = PG_GETARG_BYTEA_PP(0);
	bytea *b = PG_GETARG_BYTEA_PP(1);
	bool equal = VARSIZE_ANY_EXHDR(a) == VARSIZE_ANY_EXHDR(b) &&
				 memcmp(VARDATA_ANY(a), VARDATA_ANY(b), VARSIZE_ANY_EXHDR(a)) == 0;

	/* Index support functions must not leak. */
	PG_FREE_IF_COPY(a, 0);
	PG_FREE_IF_COPY(b, 1);
	return equal;
}

PG_FUNCTION_INFO_V1(bloomx_eq);
Datum
bloomx_eq(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(arguments_are_equal(fcinfo));
}

PG_FUNCTION_INFO_V1(bloomx_ne);
Datum
bloomx_ne(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(!arguments_are_equal(fcinfo));
}

PG_FUNCTION_INFO_V1(bloomx_hash);
Datum
bloomx_hash(PG_FUNCTION_ARGS)
{
	PG_RETURN_UINT32((uint32) read_digest(PG_GETARG_DATUM(0)));
}

/* With seed 0 the low half must equal bloomx_hash(). */
PG_FUNCTION_INFO_V1(bloomx_hash_extended);
Datum
bloomx_hash_extended(PG_FUNCTION_ARGS)
{
	uint64 digest = read_digest(PG_GETARG_DATUM(0));
	uint64 seed = PG_GETARG_INT64(1);

	PG_RETURN_UINT64(seed == 0 ? digest : bloomx_mix(digest + bloomx_mix(seed)));
}
