/*
 * composite_key.c
 *	  bloom_key: one text key from several values (docs/format.md).
 *
 * Fields carry no type tag.  An untyped literal or parameter arrives as text,
 * and with tags it would silently differ from the same value in a column.
 */
#include "postgres.h"

#include "funcapi.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "keys/keys.h"

static Datum
write_bpchar(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall1(textout, rtrim1(fcinfo));
}

static Datum
write_bool(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall1(textout, booltext(fcinfo));
}

/* Without trailing zeros, so that 1.0 is the integer 1. */
static Datum
write_numeric(PG_FUNCTION_ARGS)
{
	PG_RETURN_CSTRING(numeric_normalize(PG_GETARG_NUMERIC(0)));
}

/* Always hex: byteaout() would follow bytea_output. */
static Datum
write_bytea(PG_FUNCTION_ARGS)
{
	Datum hex = DirectFunctionCall2(binary_encode, PG_GETARG_DATUM(0),
									CStringGetTextDatum("hex"));

	PG_RETURN_CSTRING(psprintf("\\x%s", TextDatumGetCString(hex)));
}

static Datum
write_date(PG_FUNCTION_ARGS)
{
	DateADT date = PG_GETARG_DATEADT(0);
	char *text = palloc(MAXDATELEN + 1);
	struct pg_tm parts;

	if (DATE_NOT_FINITE(date))
		EncodeSpecialDate(date, text);
	else
	{
		j2date(date + POSTGRES_EPOCH_JDATE, &parts.tm_year, &parts.tm_mon,
			   &parts.tm_mday);
		EncodeDateOnly(&parts, USE_ISO_DATES, text);
	}
	PG_RETURN_CSTRING(text);
}

static Datum
write_moment(Timestamp moment, bool with_zone)
{
	char *text = palloc(MAXDATELEN + 1);
	struct pg_tm parts;
	fsec_t fraction;

	if (TIMESTAMP_NOT_FINITE(moment))
		EncodeSpecialTimestamp(moment, text);
	else if (timestamp2tm(moment, NULL, &parts, &fraction, NULL, NULL) == 0)
	{
		parts.tm_isdst = 0;
		EncodeDateTime(&parts, fraction, with_zone, 0, NULL, USE_ISO_DATES, text);
	}
	else
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	PG_RETURN_CSTRING(text);
}

/* Midnight is written as its date, which it equals. */
static Datum
write_timestamp(PG_FUNCTION_ARGS)
{
	if (PG_GETARG_TIMESTAMP(0) % USECS_PER_DAY == 0)
		return DirectFunctionCall1(write_date, timestamp_date(fcinfo));
	return write_moment(PG_GETARG_TIMESTAMP(0), false);
}

/* In UTC. */
static Datum
write_timestamptz(PG_FUNCTION_ARGS)
{
	return write_moment(PG_GETARG_TIMESTAMPTZ(0), true);
}

/* A type's own output function serves if no setting changes what it writes. */
static const struct
{
	Oid type;
	BloomxFieldWriter write;
} field_types[] = {
	{TEXTOID, textout},
	{VARCHAROID, textout},
	{BPCHAROID, write_bpchar},
	{NAMEOID, nameout},
	{INT2OID, int2out},
	{INT4OID, int4out},
	{INT8OID, int8out},
	{NUMERICOID, write_numeric},
	{BOOLOID, write_bool},
	{UUIDOID, uuid_out},
	{INETOID, inet_out},
	{CIDROID, inet_out},
	{BYTEAOID, write_bytea},
	{DATEOID, write_date},
	{TIMEOID, time_out},
	{TIMESTAMPOID, write_timestamp},
	{TIMESTAMPTZOID, write_timestamptz},
};

BloomxFieldWriter
bloomx_field_writer(Oid type, Oid collation)
{
	Oid base = getBaseType(type);

	bloomx_check_key_equality(type, collation);
	for (size_t i = 0; i < lengthof(field_types); i++)
		if (field_types[i].type == base)
			return field_types[i].write;

	/* Only the label is the same after a dump. */
	if (type_is_enum(base))
		return enum_out;
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("type %s cannot be part of a bloom key", format_type_be(type)),
			errdetail("It has no text form that is fixed and the same for equal values."),
			errhint("Convert it to a type that has one, such as text or numeric."));
}

/*
 * Joins the fields with commas, and puts a backslash before their own commas
 * and backslashes.  Returns NULL if any is null: such a row equals no other,
 * for NOT EXISTS and for a unique index, so a filter must not drop it.
 */
text *
bloomx_composite_key(const BloomxFieldWriter *writers, const Datum *values,
					 const bool *nulls, int count)
{
	StringInfoData key;

	if (memchr(nulls, true, count))
		return NULL;
	initStringInfo(&key);
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			appendStringInfoChar(&key, ',');
		for (const char *next =
				 DatumGetCString(DirectFunctionCall1(writers[i], values[i]));
			 *next; next++)
		{
			if (*next == ',' || *next == '\\')
				appendStringInfoCharMacro(&key, '\\');
			appendStringInfoCharMacro(&key, *next);
		}
	}
	return cstring_to_text_with_len(key.data, key.len);
}

/* One writer for each argument; or, for VARIADIC ARRAY[...], for each element. */
static BloomxFieldWriter *
resolve_writers(FunctionCallInfo fcinfo, const Oid *types, int count,
				MemoryContext memory)
{
	List *arguments = castNode(FuncExpr, fcinfo->flinfo->fn_expr)->args;
	BloomxFieldWriter *writers =
		MemoryContextAlloc(memory, count * sizeof(BloomxFieldWriter));

	for (int i = 0; i < count; i++)
		writers[i] =
			bloomx_field_writer(types[i],
								exprCollation(
									list_nth(arguments,
											 Min(i, list_length(arguments) - 1))));
	return writers;
}

PG_FUNCTION_INFO_V1(bloomx_sql_key);
Datum
bloomx_sql_key(PG_FUNCTION_ARGS)
{
	FmgrInfo *call = fcinfo->flinfo;
	BloomxFieldWriter *writers = call->fn_extra;
	Datum *values;
	Oid *types;
	bool *nulls;
	int count = extract_variadic_args(fcinfo, 0, true, &values, &types, &nulls);

	if (count < 1)
		PG_RETURN_NULL();
	if (get_fn_expr_variadic(call))
		writers = resolve_writers(fcinfo, types, count, CurrentMemoryContext);
	else if (writers == NULL)
		writers = call->fn_extra = resolve_writers(fcinfo, types, count, call->fn_mcxt);

	text *key = bloomx_composite_key(writers, values, nulls, count);

	fcinfo->isnull = key == NULL;
	PG_RETURN_TEXT_P(key);
}
