/*
 * keys.c
 *	  From SQL keys to hashes.  Equal keys hash alike, or are refused.
 *
 * A new key type needs a number in BloomxKeyType, a name in core/format.c, a
 * row in key_kinds below, and a word in the install script's list of types.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "utils/arrayaccess.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/uuid.h"

#include "core/hash.h"
#include "core/host.h"
#include "keys/keys.h"

#define COLLATION_HINT                                                                   \
	"Use a key that equal values share, such as lower(key::text) COLLATE \"C\"."

static uint64
hash_varlena(Datum key, uint64 seed)
{
	struct varlena *value = (struct varlena *) DatumGetPointer(key);

	if (unlikely(VARATT_IS_EXTERNAL(value) || VARATT_IS_COMPRESSED(value)))
		value = pg_detoast_datum_packed(value);
	return bloomx_hash_seeded(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value), seed);
}

/* Text is hashed as UTF-8, so that a filter means the same in every database. */
static uint64
hash_characters(const char *characters, int length, uint64 seed)
{
	int encoding = GetDatabaseEncoding();
	int ascii = 0;

	while (ascii < length && !IS_HIGHBIT_SET(characters[ascii]))
		ascii++;
	if (ascii == length || encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return bloomx_hash_seeded(characters, length, seed);

	char *utf8 = pg_server_to_any(characters, length, PG_UTF8);
	uint64 hash = bloomx_hash_seeded(utf8, strlen(utf8), seed);

	pfree(utf8);
	return hash;
}

static uint64
hash_text(Datum key, uint64 seed)
{
	text *value = DatumGetTextPP(key);

	return hash_characters(VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value), seed);
}

static uint64
hash_bpchar(Datum key, uint64 seed)
{
	BpChar *value = DatumGetBpCharPP(key);

	return hash_characters(VARDATA_ANY(value),
						   bpchartruelen(VARDATA_ANY(value),
										 (int) VARSIZE_ANY_EXHDR(value)),
						   seed);
}

static uint64
hash_int2(Datum key, uint64 seed)
{
	return bloomx_hash_integer(DatumGetInt16(key), seed);
}

static uint64
hash_int4(Datum key, uint64 seed)
{
	return bloomx_hash_integer(DatumGetInt32(key), seed);
}

static uint64
hash_int8(Datum key, uint64 seed)
{
	return bloomx_hash_integer(DatumGetInt64(key), seed);
}

static uint64
hash_uuid(Datum key, uint64 seed)
{
	return bloomx_hash_seeded(DatumGetUUIDP(key)->data, UUID_LEN, seed);
}

/* Raises the usual error unless the text is a uuid. */
Datum
bloomx_read_uuid(Datum key)
{
	return DirectFunctionCall1(uuid_in, CStringGetDatum(TextDatumGetCString(key)));
}

static uint64
hash_uuid_text(Datum key, uint64 seed)
{
	return hash_uuid(bloomx_read_uuid(key), seed);
}

/* A parameter without a type arrives as text, and a uuid's text can mean nothing else. */
const BloomxKeyKind bloomx_uuid_text_kind = {TEXTOID, BLOOMX_KEY_UUID, hash_uuid_text};

/* Functions see only the four KEY types; columns and queries also bring the rest. */
static const BloomxKeyKind key_kinds[] = {
	{TEXTOID, BLOOMX_KEY_TEXT, hash_text},     {VARCHAROID, BLOOMX_KEY_TEXT, hash_text},
	{BPCHAROID, BLOOMX_KEY_TEXT, hash_bpchar}, {INT2OID, BLOOMX_KEY_BIGINT, hash_int2},
	{INT4OID, BLOOMX_KEY_BIGINT, hash_int4},   {INT8OID, BLOOMX_KEY_BIGINT, hash_int8},
	{UUIDOID, BLOOMX_KEY_UUID, hash_uuid},     {BYTEAOID, BLOOMX_KEY_BYTEA, hash_varlena},
};

static const BloomxKeyKind utf8_text_kind = {TEXTOID, BLOOMX_KEY_TEXT, hash_varlena};

/* citext has no fixed OID, and may be installed in any schema. */
static bool
is_citext(Oid type)
{
	Oid element = get_base_element_type(type);
	FormData_pg_type base =
		bloomx_type_row(getBaseType(OidIsValid(element) ? element : type));

	return strcmp(NameStr(base.typname), "citext") == 0;
}

/* Refuses text that can be equal without having the same bytes. */
void
bloomx_check_key_equality(Oid type, Oid collation)
{
	if (is_citext(type))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("citext values cannot be bloom keys"),
				errdetail(
					"Values that differ only in case are equal, but would be different keys."),
				errhint(COLLATION_HINT));
	if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("text with nondeterministic collation \"%s\" cannot be a bloom key",
					   get_collation_name(collation)),
				errdetail(
					"Values that the collation calls equal would be different keys."),
				errhint(COLLATION_HINT));
}

static const BloomxKeyKind *
find_kind(Oid type)
{
	Oid base = getBaseType(type);

	for (size_t i = 0; i < lengthof(key_kinds); i++)
		if (key_kinds[i].sql_type == base)
			return &key_kinds[i];
	return NULL;
}

/* Can values of the type be keys without bloom_key()? */
bool
bloomx_is_key_type(Oid type)
{
	return find_kind(type) != NULL;
}

const BloomxKeyKind *
bloomx_key_kind(Oid type, Oid collation)
{
	const BloomxKeyKind *kind = find_kind(type);

	bloomx_check_key_equality(type, collation);
	if (kind)
		return kind->hash == hash_text && GetDatabaseEncoding() == PG_UTF8
				   ? &utf8_text_kind
				   : kind;
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("type %s cannot be a bloom key", format_type_be(type)),
			errhint(
				"Keys are text, integers, uuid or bytea. bloom_key() makes text of several other types."));
}

/* The parser turns citext into text unasked.  A written cast is the user's choice. */
static void
check_before_implicit_cast(Node *key)
{
	Expr *source = NULL;

	if (IsA(key, TargetEntry))
		key = (Node *) ((TargetEntry *) key)->expr;
	if (IsA(key, RelabelType) &&
		((RelabelType *) key)->relabelformat == COERCE_IMPLICIT_CAST)
		source = ((RelabelType *) key)->arg;
	if (IsA(key, ArrayCoerceExpr) &&
		((ArrayCoerceExpr *) key)->coerceformat == COERCE_IMPLICIT_CAST)
		source = ((ArrayCoerceExpr *) key)->arg;
	if (source)
		bloomx_check_key_equality(exprType((Node *) source), InvalidOid);
}

static bool
has_transition_function(Oid function, Oid transition_function)
{
	return transition_function == GetSysCacheOid1(AGGFNOID, Anum_pg_aggregate_aggtransfn,
												  ObjectIdGetDatum(function));
}

/* A window's transition function is not told its call, so check all that could be it. */
static void
check_window_keys(WindowAggState *window, Oid transition_function)
{
	foreach_ptr (WindowFuncExprState, function, window->funcs)
	{
		WindowFunc *call = function->wfunc;

		if (has_transition_function(call->winfnoid, transition_function))
			check_before_implicit_cast(linitial(call->args));
	}
}

/* Checks the keys of the aggregates that use this transition function. */
static bool
check_aggregate_keys(Node *node, void *transition_function)
{
	if (node && IsA(node, Aggref))
	{
		const Aggref *call = (Aggref *) node;

		if (has_transition_function(call->aggfnoid, *(Oid *) transition_function))
		{
			check_before_implicit_cast(linitial(call->args));
			bloomx_check_key_equality(linitial_oid(call->aggargtypes), call->inputcollid);
		}
	}
	return expression_tree_walker(node, check_aggregate_keys, transition_function);
}

/*
 * Refuses the keys of a call that the planner asks a support function about, if need be.
 *
 * Citus writes every cast out in the queries that it sends, and may drop an aggregate's
 * collation.  So only the coordinator's planner sees a key as the user wrote it.  The
 * one thing that it asks about an aggregate is the cost of its transition function.
 */
void
bloomx_check_planned_keys(Node *request)
{
	if (IsA(request, SupportRequestSimplify))
	{
		foreach_ptr (Node, argument, ((SupportRequestSimplify *) request)->fcall->args)
			check_before_implicit_cast(argument);
	}
	if (IsA(request, SupportRequestCost))
	{
		SupportRequestCost *cost = (SupportRequestCost *) request;

		if (cost->root && cost->node == NULL && cost->root->parse->hasAggs)
		{
			check_aggregate_keys((Node *) cost->root->parse->targetList, &cost->funcid);
			check_aggregate_keys(cost->root->parse->havingQual, &cost->funcid);
		}
	}
}

PG_FUNCTION_INFO_V1(bloomx_key_support);
Datum
bloomx_key_support(PG_FUNCTION_ARGS)
{
	bloomx_check_planned_keys((Node *) PG_GETARG_POINTER(0));
	PG_RETURN_POINTER(NULL);
}

static void
check_key_expression(FunctionCallInfo fcinfo, int argno)
{
	Node *call = fcinfo->flinfo->fn_expr;
	Aggref *aggregate = AggGetAggref(fcinfo);

	if (aggregate)
		check_before_implicit_cast(linitial(aggregate->args));
	else if (AggCheckCallContext(fcinfo, NULL) == AGG_CONTEXT_WINDOW)
		check_window_keys((WindowAggState *) fcinfo->context, fcinfo->flinfo->fn_oid);
	else if (call && IsA(call, FuncExpr))
		check_before_implicit_cast(list_nth(((FuncExpr *) call)->args, argno));
	else if (call && IsA(call, OpExpr))
		check_before_implicit_cast(list_nth(((OpExpr *) call)->args, argno));
	else if (call && IsA(call, ScalarArrayOpExpr))
		check_before_implicit_cast(list_nth(((ScalarArrayOpExpr *) call)->args, argno));
}

const BloomxKeyKind *
bloomx_resolve_key_argument(FunctionCallInfo fcinfo, int argno)
{
	Oid *declared;
	int count;

	get_func_signature(fcinfo->flinfo->fn_oid, &declared, &count);

	/* In the script of release 1.0, the aggregates share their support functions. */
	Oid type = declared[argno] == ANYELEMENTOID
				   ? get_fn_expr_argtype(fcinfo->flinfo, argno)
				   : declared[argno];
	Oid element = get_element_type(type);

	check_key_expression(fcinfo, argno);
	return bloomx_key_kind(OidIsValid(element) ? element : type, PG_GET_COLLATION());
}

BloomxKeyArray
bloomx_hash_array(const BloomxKeyKind *kind, Datum array, uint64 seed)
{
	BloomxKeyArray keys = {.array = DatumGetArrayTypeP(array)};
	int elements = ArrayGetNItems(ARR_NDIM(keys.array), ARR_DIMS(keys.array));
	array_iter iterator;
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(kind->sql_type, &length, &by_value, &alignment);
	keys.hashes = bloomx_host_alloc(elements * sizeof(uint64));
	bloomx_array_iter_setup(&iterator, (AnyArrayType *) keys.array, length, by_value,
							alignment);
	for (int i = 0; i < elements; i++)
	{
		bool is_null;
		Datum key =
			bloomx_array_iter_next(&iterator, &is_null, i, length, by_value, alignment);

		CHECK_FOR_INTERRUPTS();
		if (!is_null)
			keys.hashes[keys.count++] = kind->hash(key, seed);
	}
	return keys;
}

/* A boolean[] shaped like the keys' array, from one answer for each hash. */
Datum
bloomx_answer_array(const BloomxKeyArray *keys, const bool *answers, bool null_answer)
{
	int dimensions = ARR_NDIM(keys->array);
	int elements = ArrayGetNItems(dimensions, ARR_DIMS(keys->array));
	const uint8 *present = ARR_NULLBITMAP(keys->array);
	size_t size = ARR_OVERHEAD_NONULLS(dimensions) + elements;

	if (elements == 0)
		return PointerGetDatum(construct_empty_array(BOOLOID));

	/* Built in place: construct_md_array() would want a Datum for each answer. */
	ArrayType *result = palloc0(size);

	SET_VARSIZE(result, size);
	result->ndim = dimensions;
	result->elemtype = BOOLOID;
	memcpy(ARR_DIMS(result), ARR_DIMS(keys->array), dimensions * sizeof(int));
	memcpy(ARR_LBOUND(result), ARR_LBOUND(keys->array), dimensions * sizeof(int));

	bool *target = (bool *) ARR_DATA_PTR(result);

	for (int i = 0; i < elements; i++)
		target[i] = !present || present[i / 8] & 1 << i % 8 ? *answers++ : null_answer;
	return PointerGetDatum(result);
}
