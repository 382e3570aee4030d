/*
 * rights.c
 *	  Who may use a table, and under whose identity code and commands run.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "catalog.h"

/* Any number can be cast to regclass. */
static void
check_exists(Oid relid)
{
	if (get_rel_relkind(relid) == '\0')
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
}

/* Requires that the current role owns the table. */
void
bloomx_check_owner(Oid relid)
{
	check_exists(relid);
	if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(relid));
}

/* For functions that users call.  Triggers act for the table's owner, unchecked. */
void
bloomx_check_access(Oid relid, AclMode rights)
{
	check_exists(relid);

	AclMode missing = rights & ~pg_class_aclmask(relid, GetUserId(), rights, ACLMASK_ALL);

	if (missing != ACL_NO_RIGHTS)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", get_rel_name(relid)),
				errhint("Its owner can run: GRANT %s ON %s TO %s;",
						psprintf("%s%s%s%s", missing & ACL_SELECT ? ", SELECT" : "",
								 missing & ACL_INSERT ? ", INSERT" : "",
								 missing & ACL_UPDATE ? ", UPDATE" : "",
								 missing & ACL_DELETE ? ", DELETE" : "") +
							strlen(", "),
						bloomx_qualified_name(relid),
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
	if (check_enable_rls(relid, InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("row-level security is not supported on filter table \"%s\"",
					   get_rel_name(relid)),
				errdetail("A hidden row would make keys look new."),
				errhint("Control access with GRANT."));
}

/* May the role see the state and the counters of every filter table?  pg_monitor may. */
bool
bloomx_is_monitor(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

/* Until AtEOXact_GUC() is called with the result, no user's object can be found by name. */
static int
restrict_search_path(void)
{
	int level = NewGUCNestLevel();

	bloomx_set_for_now("search_path", "pg_catalog, pg_temp");
	return level;
}

/*
 * Prepares to run code that belongs to a table, as building an index does: as the
 * table's owner, and unable to leave anything behind in the session.  An error undoes
 * this by itself, and otherwise bloomx_become_caller() must.
 */
BloomxCaller
bloomx_become_owner(Relation relation)
{
	BloomxCaller caller;

	GetUserIdAndSecContext(&caller.user, &caller.security_context);
	SetUserIdAndSecContext(relation->rd_rel->relowner,
						   caller.security_context | SECURITY_RESTRICTED_OPERATION);
	caller.settings_level = restrict_search_path();
	return caller;
}

void
bloomx_become_caller(BloomxCaller caller)
{
	AtEOXact_GUC(false, caller.settings_level);
	SetUserIdAndSecContext(caller.user, caller.security_context);
}

/* Runs a command with the caller's rights.  Every name in it must be quoted and qualified. */
void
bloomx_run_command(const char *command)
{
	int level = restrict_search_path();

	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run: %s", command);
	SPI_finish();
	AtEOXact_GUC(true, level);
}

/* A table's name as it goes into a command. */
char *
bloomx_qualified_name(Oid relid)
{
	check_exists(relid);
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
									  get_rel_name(relid));
}
