/*
 * composite_key.c
 *	  bloom_key: one text key from several values (docs/format.md).
 *
 * Fields carry no type tag.  An untyped literal or parameter arrives as text,
 * and with tags it would silently differ from the same value in a column.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "compat.h"
#include "keys/composite_key.h"
#include "keys/keys.h"

static char *
write_text(Datum value)
{
	return TextDatumGetCString(value);
}

static char *
write_bpchar(Datum value)
{
	return write_text(DirectFunctionCall1(rtrim1, value));
}

static char *
write_name(Datum value)
{
	return NameStr(*DatumGetName(value));
}

static char *
write_int2(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(int2out, value));
}

static char *
write_int4(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(int4out, value));
}

static char *
write_int8(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(int8out, value));
}

/* Without trailing zeros, so that 1.0 is the integer 1. */
static char *
write_numeric(Datum value)
{
	return numeric_normalize(DatumGetNumeric(value));
}

static char *
write_bool(Datum value)
{
	return write_text(DirectFunctionCall1(booltext, value));
}

static char *
write_uuid(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(uuid_out, value));
}

static char *
write_inet(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(inet_out, value));
}

/* Only the label is the same after a dump. */
static char *
write_enum(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(enum_out, value));
}

/* Always hex: byteaout() would follow bytea_output. */
static char *
write_bytea(Datum value)
{
	return psprintf("\\x%s", write_text(DirectFunctionCall2(binary_encode, value,
															CStringGetTextDatum("hex"))));
}

static char *
write_date(Datum value)
{
	DateADT date = DatumGetDateADT(value);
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
	return text;
}

static char *
write_time(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(time_out, value));
}

static char *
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
	return text;
}

/* Midnight is written as its date, which it equals. */
static char *
write_timestamp(Datum value)
{
	if (DatumGetTimestamp(value) % USECS_PER_DAY == 0)
		return write_date(DirectFunctionCall1(timestamp_date, value));
	return write_moment(DatumGetTimestamp(value), false);
}

/* In UTC. */
static char *
write_timestamptz(Datum value)
{
	return write_moment(DatumGetTimestampTz(value), true);
}

static const struct
{
	Oid type;
	BloomxFieldWriter write;
} field_types[] = {
	{TEXTOID, write_text},
	{VARCHAROID, write_text},
	{BPCHAROID, write_bpchar},
	{NAMEOID, write_name},
	{INT2OID, write_int2},
	{INT4OID, write_int4},
	{INT8OID, write_int8},
	{NUMERICOID, write_numeric},
	{BOOLOID, write_bool},
	{UUIDOID, write_uuid},
	{INETOID, write_inet},
	{CIDROID, write_inet},
	{BYTEAOID, write_bytea},
	{DATEOID, write_date},
	{TIMEOID, write_time},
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
	if (type_is_enum(base))
		return write_enum;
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
		for (const char *next = writers[i](values[i]); *next; next++)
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
