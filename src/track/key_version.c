/*
 * key_version.c
 *	  What else, beside a row's columns, decides its key.
 *
 * Three commands change the keys of stored rows, and fire no trigger: a new expression
 * for a generated column, a new body or setting for a function, and a new label in an
 * enum.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "core/hash.h"
#include "track/tracker.h"

typedef struct KeyVersion
{
	Oid table;
	uint64 hash; /* a sum, so that the order of its parts does not matter */
} KeyVersion;

static bool
find_enums(Node *node, void *context)
{
	foreach_ptr (Node, field, bloomx_key_fields(node))
		if (type_is_enum(getBaseType(exprType(field))))
			*(List **) context =
				lappend_oid(*(List **) context, getBaseType(exprType(field)));
	return expression_tree_walker(node, find_enums, context);
}

/* The enum types whose labels go into the key. */
List *
bloomx_enums_in(Node *key)
{
	List *types = NIL;

	find_enums(key, &types);
	return types;
}

/* A label that is only added changes no key, and its catalog row is no update. */
static uint64
hash_of_renamed_labels(Oid type)
{
	CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	uint64 hash = 0;

	for (int i = 0; i < labels->n_members; i++)
	{
		HeapTuple row = &labels->members[i]->tuple;
		Form_pg_enum label = (Form_pg_enum) GETSTRUCT(row);

		if (row->t_data->t_infomask & HEAP_UPDATED)
			hash += bloomx_mix(
				bloomx_hash_bytes(&label->enumlabel, strlen(NameStr(label->enumlabel))) +
				((uint64) label->oid << 32 | HeapTupleHeaderGetRawXmin(row->t_data)));
	}
	ReleaseSysCacheList(labels);
	return hash;
}

static uint64
hash_of_text(const char *source)
{
	return bloomx_hash_bytes(source, strlen(source));
}

static const char *
column_text(HeapTuple function, AttrNumber column)
{
	bool is_null;
	Datum value = SysCacheGetAttr(PROCOID, function, column, &is_null);

	return is_null ? "" : TextDatumGetCString(value);
}

/* Reading a stored tree drops the places that its parts had in the command's text. */
static uint64
hash_of_tree(HeapTuple function, AttrNumber column)
{
	const char *stored = column_text(function, column);

	return hash_of_text(*stored ? nodeToString(stringToNode(stored)) : stored);
}

static bool
add_function(Oid function, void *context)
{
	HeapTuple row = function >= FirstNormalObjectId
						? SearchSysCache1(PROCOID, ObjectIdGetDatum(function))
						: NULL;
	bool has_no_settings;

	if (!HeapTupleIsValid(row))
		return false;

	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(row);
	Datum settings =
		SysCacheGetAttr(PROCOID, row, Anum_pg_proc_proconfig, &has_no_settings);

	((KeyVersion *) context)->hash += bloomx_mix(
		function + hash_of_text(column_text(row, Anum_pg_proc_prosrc)) +
		hash_of_tree(row, Anum_pg_proc_prosqlbody) +
		hash_of_tree(row, Anum_pg_proc_proargdefaults) + form->proisstrict +
		(has_no_settings ? 0
						 : hash_of_text(OidOutputFunctionCall(F_ARRAY_OUT, settings))));
	ReleaseSysCache(row);
	return false;
}

/* The table is not locked, and may have been dropped. */
static bool
is_generated(Oid table, AttrNumber column)
{
	HeapTuple row = SearchSysCacheCopyAttNum(table, column);

	return row && ((Form_pg_attribute) GETSTRUCT(row))->attgenerated != '\0';
}

static bool
add_parts(Node *node, void *context)
{
	KeyVersion *version = context;

	if (node == NULL)
		return false;
	if (IsA(node, Var) && is_generated(version->table, ((Var *) node)->varattno))
		version->hash +=
			bloomx_mix(GetAttrDefaultOid(version->table, ((Var *) node)->varattno));
	check_functions_in_node(node, add_function, context);
	return expression_tree_walker(node, add_parts, context);
}

/* A hash that those commands change.  It does not cover what a function calls in turn. */
uint64
bloomx_key_version(Oid table, Node *key)
{
	KeyVersion version = {.table = table};

	add_parts(key, &version);
	foreach_oid (type, bloomx_enums_in(key))
		version.hash += hash_of_renamed_labels(type);
	return version.hash;
}

/* Replaces each column's number by a hash of its name, which all partitions share. */
static bool
name_columns(Node *node, void *table)
{
	if (node && IsA(node, Var))
	{
		const char *name = get_attname(*(Oid *) table, ((Var *) node)->varattno, true);
		uint64 hash = hash_of_text(name ? name : "");

		((Var *) node)->varattno = ((Var *) node)->varattnosyn = 0;
		((Var *) node)->varnosyn = (Index) hash;
	}
	return expression_tree_walker(node, name_columns, table);
}

/* A hash of the expressions of the key's generated columns, or 0 if it has none. */
uint64
bloomx_generation_of(Oid table, Node *key)
{
	uint64 hash = 0;

	foreach_node (Var, column, pull_var_clause(key, 0))
		foreach_ptr (HeapTupleData, row,
					 is_generated(table, column->varattno)
						 ? bloomx_catalog_rows(AttrDefaultRelationId, AttrDefaultIndexId,
											   Anum_pg_attrdef_adrelid, table, NULL)
						 : NIL)
		{
			if (((Form_pg_attrdef) GETSTRUCT(row))->adnum != column->varattno)
				continue;

			Node *expression = stringToNode(
				bloomx_column_text(AttrDefaultRelationId, row, Anum_pg_attrdef_adbin));

			name_columns(expression, &table);
			hash = bloomx_mix(hash + foreach_current_index(column) +
							  hash_of_text(nodeToString(expression)));
		}
	return hash;
}
