/*
 * calls.c
 *	  Recognizing calls of bloomx's functions in expressions.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "plan/calls.h"

/* Is it bloom_remember or bloom_forget, for one key or for an array? */
bool
bloomx_function_claims(Oid function)
{
	const char *symbol = bloomx_symbol_of(function);

	return symbol && (strstr(symbol, "bloomx_sql_remember") == symbol ||
					  strstr(symbol, "bloomx_sql_forget") == symbol);
}

/* False if the function is no probe of one key.  Leaves `call` unset. */
bool
bloomx_parse_call(Oid function, List *arguments, BloomxProbe *probe)
{
	static const struct
	{
		const char *symbol;
		BloomxProbeKind kind;
		int key_argno;
	} probes[] = {
		{"bloomx_sql_contains", BLOOMX_CALL_CONTAINS, 1},
		{"bloomx_sql_contained", BLOOMX_CALL_CONTAINS, 0},
		{"bloomx_sql_seen", BLOOMX_CALL_SEEN, 1},
		{"bloomx_sql_remember", BLOOMX_CALL_REMEMBER, 1},
		{"bloomx_sql_forget", BLOOMX_CALL_FORGET, 1},
	};
	const char *symbol = list_length(arguments) == 2 ? bloomx_symbol_of(function) : NULL;

	for (size_t i = 0; symbol && i < lengthof(probes); i++)
		if (strcmp(symbol, probes[i].symbol) == 0)
		{
			*probe = (BloomxProbe){.kind = probes[i].kind,
								   .wanted = true,
								   .function = function,
								   .filter = list_nth(arguments, 1 - probes[i].key_argno),
								   .key = list_nth(arguments, probes[i].key_argno),
								   .key_argno = probes[i].key_argno};
			return true;
		}
	return false;
}

/* False if the condition is anything else than a probe or its negation. */
bool
bloomx_parse_condition(Node *condition, BloomxProbe *probe)
{
	Node *call =
		is_notclause(condition) ? (Node *) get_notclausearg(condition) : condition;

	if (!(IsA(call, FuncExpr) && bloomx_parse_call(((FuncExpr *) call)->funcid,
												   ((FuncExpr *) call)->args, probe)) &&
		!(IsA(call, OpExpr) &&
		  bloomx_parse_call(((OpExpr *) call)->opfuncid, ((OpExpr *) call)->args, probe)))
		return false;
	probe->call = call;
	probe->wanted = call == condition;
	return true;
}
