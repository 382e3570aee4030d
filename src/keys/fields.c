/*
 * fields.c
 *	  Reading the fields of a composite key as the types that they should have had.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "compat.h"
#include "keys/composite_key.h"
#include "keys/fields.h"
#include "plan/calls.h"

static void report_mismatch(List *types, const char *detail) __attribute__((noreturn));

static void
report_mismatch(List *types, const char *detail)
{
	StringInfoData names;
	ListCell *cell;

	initStringInfo(&names);
	foreach (cell, types)
		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "",
						 format_type_be(lfirst_oid(cell)));
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("key does not match the tracked columns (%s)", names.data),
			errdetail("%s", detail),
			errhint(
				"Give bloom_key() one value for each of those columns, in their order."));
}

static void
check_field_count(List *types, int count)
{
	if (count != list_length(types))
		report_mismatch(types, psprintf("The number of its fields is %d.", count));
}

/* The arguments of an expression that is a plain call of bloom_key(), or else NIL. */
List *
bloomx_key_fields(Node *key)
{
	const FuncExpr *call = (FuncExpr *) key;

	return key && IsA(key, FuncExpr) && !call->funcvariadic &&
				   bloomx_function_is(call->funcid, "bloomx_sql_key")
			   ? call->args
			   : NIL;
}

/*
 * Is the expression sure to give the text that values of these types would?  It is an
 * error if the expression shows that it has fields of another kind.
 */
bool
bloomx_fields_have_types(Node *key, List *types)
{
	List *fields = bloomx_key_fields(key);
	bool all_match = fields != NIL;

	if (fields != NIL)
		check_field_count(types, list_length(fields));
	for (int i = 0; i < list_length(fields); i++)
	{
		Oid given = getBaseType(exprType(list_nth(fields, i)));
		Oid wanted = getBaseType(list_nth_oid(types, i));
		char category = TypeCategory(given);

		if (category != TypeCategory(wanted) && category != TYPCATEGORY_STRING &&
			given != UNKNOWNOID)
			report_mismatch(types, psprintf("Field %d has type %s.", i + 1,
											format_type_be(given)));

		/* All numbers are written alike, and so are all strings but padded ones. */
		all_match &=
			given == wanted ||
			(category == TypeCategory(wanted) && wanted != BPCHAROID &&
			 (category == TYPCATEGORY_NUMERIC || category == TYPCATEGORY_STRING));
	}
	return all_match;
}

/* Undoes the joining and escaping of bloomx_composite_key(), in place. */
static List *
split_fields(char *key)
{
	List *fields = list_make1(key);
	char *end = key;

	for (const char *next = key; *next; next++)
	{
		if (*next == ',')
		{
			*end++ = '\0';
			fields = lappend(fields, end);
			continue;
		}
		if (*next == '\\' && next[1])
			next++;
		*end++ = *next;
	}
	*end = '\0';
	return fields;
}

static Datum
read_field(List *types, int number, Oid type, char *field)
{
	MemoryContext memory = CurrentMemoryContext;
	volatile Datum value = 0;
	Oid input, parameter;

	/* bloom_key() wrote a timestamptz in UTC, and these types would drop that zone
	 * unread. */
	if ((type == TIMESTAMPOID || type == DATEOID) && strstr(field, "+00"))
		report_mismatch(types, psprintf("Field %d has a time zone.", number + 1));
	getTypeInputInfo(type, &input, &parameter);
	PG_TRY();
	{
		value = OidInputFunctionCall(input, field, parameter, -1);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		MemoryContextSwitchTo(memory);
		FlushErrorState();
		report_mismatch(types, psprintf("Field %d is \"%s\".", number + 1, field));
	}
	PG_END_TRY();
	return value;
}

/* The key that bloom_key() would have made if its fields had been literals of the types. */
Datum
bloomx_retype_fields(Datum key, List *types)
{
	List *fields = split_fields(TextDatumGetCString(key));
	int count = list_length(fields);

	check_field_count(types, count);

	BloomxFieldWriter *writers = palloc(count * sizeof(BloomxFieldWriter));
	Datum *values = palloc(count * sizeof(Datum));

	for (int i = 0; i < count; i++)
	{
		Oid type = getBaseType(list_nth_oid(types, i));

		/* A number too large for its column is absent, as it would be in a comparison. */
		if (type == INT2OID || type == INT4OID)
			type = INT8OID;
		writers[i] = bloomx_field_writer(type, InvalidOid);
		values[i] = read_field(types, i, type, list_nth(fields, i));
	}
	return PointerGetDatum(bloomx_composite_key(writers, values, palloc0(count), count));
}

/* The same for each element of an array of text. */
Datum
bloomx_retype_fields_in_array(Datum keys, List *types)
{
	MemoryContext memory = AllocSetContextCreate(CurrentMemoryContext, "bloomx fields",
												 ALLOCSET_SMALL_SIZES);
	ArrayType *array = DatumGetArrayTypeP(keys);
	Datum *values;
	bool *nulls;
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (nulls[i])
			continue;

		MemoryContext caller = MemoryContextSwitchTo(memory);
		Datum retyped = bloomx_retype_fields(values[i], types);

		MemoryContextSwitchTo(caller);
		values[i] = PointerGetDatum(DatumGetTextPCopy(retyped));
		MemoryContextReset(memory);
	}
	MemoryContextDelete(memory);
	return PointerGetDatum(construct_md_array(values, nulls, ARR_NDIM(array),
											  ARR_DIMS(array), ARR_LBOUND(array), TEXTOID,
											  -1, false, TYPALIGN_INT));
}
