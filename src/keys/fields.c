/*
 * fields.c
 *	  Reading the fields of a composite key as the types that they should have had.
 *
 * A list of types here has a null Const for each field, which gives its type and
 * modifier.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "keys/keys.h"

static __attribute__((noreturn)) void
report_mismatch(List *types, const char *detail)
{
	StringInfoData names;

	initStringInfo(&names);
	foreach_ptr (Node, type, types)
		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "",
						 format_type_be(exprType(type)));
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

/* The types of a key's fields if it is a plain call of bloom_key(), or else NIL. */
List *
bloomx_field_types(Node *key)
{
	List *types = NIL;

	foreach_ptr (Node, field, bloomx_key_fields(key))
	{
		int32 modifier = exprTypmod(field);
		Oid type = getBaseTypeAndTypmod(exprType(field), &modifier);

		/* A modifier rounds a value or cuts its spaces, but a char(n) key has none. */
		if (type == BPCHAROID)
			modifier = -1;
		types = lappend(types, makeNullConst(type, modifier, InvalidOid));
	}
	return types;
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/*
 * Is a value of the given type written as it would be after storing it as the wanted one,
 * but for the spaces that varchar(n) cuts off?
 */
static bool
is_written_alike(Oid given, int32 modifier, const Const *wanted)
{
	if (wanted->consttypmod >= 0 && wanted->consttype != VARCHAROID)
		return given == wanted->consttype && modifier == wanted->consttypmod;
	if (TypeCategory(given) == TYPCATEGORY_STRING)
		return given == wanted->consttype || wanted->consttype == TEXTOID ||
			   wanted->consttype == VARCHAROID;
	return given == wanted->consttype ||
		   (is_integer(given) &&
			(is_integer(wanted->consttype) || wanted->consttype == NUMERICOID));
}

/*
 * How sure is the expression to give the text that values of these types would?  It is an
 * error if the expression shows that it has fields of another kind.
 */
BloomxFieldMatch
bloomx_match_fields(Node *key, List *types)
{
	List *fields = bloomx_key_fields(key);
	bool all_match = fields != NIL, may_be_cut = false;

	if (fields != NIL)
		check_field_count(types, list_length(fields));
	for (int i = 0; i < list_length(fields); i++)
	{
		int32 modifier = exprTypmod(list_nth(fields, i));
		Oid given = getBaseTypeAndTypmod(exprType(list_nth(fields, i)), &modifier);
		const Const *wanted = list_nth(types, i);
		char category = TypeCategory(given);

		if (category != TypeCategory(wanted->consttype) &&
			category != TYPCATEGORY_STRING && given != UNKNOWNOID)
			report_mismatch(types, psprintf("Field %d has type %s.", i + 1,
											format_type_be(given)));
		all_match &= is_written_alike(given, modifier, wanted);
		may_be_cut |= wanted->consttype == VARCHAROID && wanted->consttypmod >= 0;
	}
	return !all_match   ? BLOOMX_MAY_DIFFER
		   : may_be_cut ? BLOOMX_ALIKE_UNLESS_PADDED
						: BLOOMX_ALIKE;
}

/* True at least for every key with a field that ends in a space. */
bool
bloomx_may_be_padded(Datum key)
{
	const text *value = DatumGetTextPP(key);
	const char *bytes = VARDATA_ANY(value);
	size_t size = VARSIZE_ANY_EXHDR(value);

	for (size_t i = 0; i < size; i++)
		if (bytes[i] == ' ' && (i + 1 == size || bytes[i + 1] == ','))
			return true;
	return false;
}

/* For a key that is tracked as plain text.  bloom_key() would escape some of its values. */
void
bloomx_check_not_wrapped(Node *key)
{
	List *fields = bloomx_key_fields(key);

	if (list_length(fields) == 1 &&
		TypeCategory(getBaseType(exprType(linitial(fields)))) == TYPCATEGORY_STRING)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the tracked key is a string, and not bloom_key() of one"),
				errdetail("The two differ if the string has a comma or a backslash."),
				errhint("Give the string itself."));
}

/* Undoes the joining and escaping of bloomx_composite_key(), and gives strings. */
List *
bloomx_split_fields(Datum value)
{
	char *key = TextDatumGetCString(value);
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

/* False if the text is no value of the type.  Input functions hold nothing to clean up. */
static bool
try_input(Oid type, int32 modifier, char *text, Datum *value)
{
	MemoryContext memory = CurrentMemoryContext;
	volatile bool is_valid = true;
	Oid input, parameter;

	getTypeInputInfo(type, &input, &parameter);
	PG_TRY();
	{
		*value = OidInputFunctionCall(input, text, parameter, modifier);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		MemoryContextSwitchTo(memory);
		FlushErrorState();
		is_valid = false;
	}
	PG_END_TRY();
	return is_valid;
}

/* A value that is too large for the modifier is read without it, and so is absent. */
static Datum
read_field(List *types, int number, Oid type, char *field)
{
	int32 modifier = exprTypmod(list_nth(types, number));
	Datum value = 0;

	/* bloom_key() wrote a timestamptz in UTC, and these types would drop the zone. */
	if ((type == TIMESTAMPOID || type == DATEOID || type == TIMEOID) &&
		strstr(field, "+00"))
		report_mismatch(types, psprintf("Field %d has a time zone.", number + 1));
	if (!try_input(type, modifier, field, &value) && !try_input(type, -1, field, &value))
		report_mismatch(types, psprintf("Field %d is \"%s\".", number + 1, field));
	return value;
}

/* A number too large for its column is absent, as it would be in a comparison. */
Oid
bloomx_type_to_read(const Node *field)
{
	Oid type = getBaseType(exprType(field));

	return is_integer(type) ? INT8OID : type;
}

/* A key's fields, read as literals of the types would be. */
Datum *
bloomx_read_fields(Datum key, List *types)
{
	List *fields = bloomx_split_fields(key);
	Datum *values = palloc(list_length(fields) * sizeof(Datum));

	check_field_count(types, list_length(fields));
	for (int i = 0; i < list_length(fields); i++)
		values[i] = read_field(types, i, bloomx_type_to_read(list_nth(types, i)),
							   list_nth(fields, i));
	return values;
}

/* The key that bloom_key() would have made if its fields had been such literals. */
Datum
bloomx_retype_fields(Datum key, List *types)
{
	int count = list_length(types);
	BloomxFieldWriter *writers = palloc(count * sizeof(BloomxFieldWriter));

	for (int i = 0; i < count; i++)
		writers[i] =
			bloomx_field_writer(bloomx_type_to_read(list_nth(types, i)), InvalidOid);
	return PointerGetDatum(bloomx_composite_key(writers, bloomx_read_fields(key, types),
												palloc0(count), count));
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
