/*
 * description.c
 *	  All that a connection knows of a filter from the catalog and the stamps.
 *
 * An invalidation only sets flags, and the next use reads what they name.  A change to
 * one partition outdates that partition alone, and a change to another table nothing.
 *
 * A flag is cleared before its part is read.  An invalidation that arrives meanwhile thus
 * counts for the next use, and nothing has to be read until none arrives, which may be
 * never.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "track/description.h"

/* InvalidOid stands for all relations.  Without a source, any table could become that. */
void
bloomx_invalidate_description(BloomxDescription *description, Oid relid)
{
	BloomxTrackedTable *table =
		description->tables ? hash_search(description->tables, &relid, HASH_FIND, NULL)
							: NULL;
	HASH_SEQ_STATUS scan;

	if (!OidIsValid(relid) || relid == description->filter ||
		relid == description->source ||
		(description->mode != BLOOMX_STANDS_ALONE && !OidIsValid(description->source)))
		description->is_read = false;
	if (table)
		table->is_outdated = description->has_outdated_table = true;
	description->generation += table || !description->is_read;
	if (OidIsValid(relid) || description->tables == NULL)
		return;
	hash_seq_init(&scan, description->tables);
	while ((table = hash_seq_search(&scan)) != NULL)
		table->is_outdated = description->has_outdated_table = true;
}

static char *
find_obstacle(const BloomxDescription *description, const BloomxTracker *source,
			  char **why_restoring)
{
	const BloomxTrigger *truncation = NULL, *guard = bloomx_guard_of(description->filter);

	if (source == NULL)
		return description->mode == BLOOMX_STANDS_ALONE
				   ? NULL
				   : pstrdup("Its source, or the triggers on that, have been dropped.");

	char *name = get_rel_name(source->table);

	if (source->lists_columns)
		return pstrdup(
			"It has the triggers of release 1.0, until ALTER EXTENSION bloomx UPDATE.");
	if (bloomx_is_distributed(source->table))
		return psprintf("\"%s\" is managed by Citus.", name);
	if (bloomx_is_hypertable(source->table))
		return psprintf("\"%s\" is a hypertable.", name);
	if (bloomx_has_heirs(source->table))
		return psprintf("Another table inherits from \"%s\".", name);
	foreach_ptr (BloomxTrigger, trigger, bloomx_statement_triggers(source->table))
		if (!bloomx_always_fires(truncation))
			truncation = trigger;
	if (truncation && !bloomx_always_fires(truncation))
		return bloomx_describe_missing_trigger(source->table);
	if (guard && !bloomx_always_fires(guard))
		return bloomx_describe_missing_trigger(description->filter);
	if (truncation == NULL || guard == NULL)
		*why_restoring = bloomx_describe_missing_trigger(truncation ? description->filter
																	: source->table);
	return NULL;
}

/* Reads into the current memory context. */
static void
read_filter(BloomxDescription *description)
{
	Oid filter = description->filter;
	const BloomxTracker *source = bloomx_tracker_for(description->source, filter);

	/* A new source is noted before it is read, so that its invalidations are not missed. */
	if (source == NULL || source->is_inherited)
		source =
			bloomx_tracker_for(description->source = bloomx_source_of(filter), filter);

	Node *key = source ? source->key : NULL;

	description->mode = source ? source->mode : bloomx_read_mode(filter);
	description->is_unique = bloomx_is_unique(filter);
	description->is_guarded = bloomx_always_fires(bloomx_guard_of(filter));
	description->is_distributed = bloomx_is_distributed(filter);
	description->is_logged = bloomx_persistence_of(filter) == RELPERSISTENCE_PERMANENT;
	description->key_type = key ? bloomx_kind_of(key)->key_type : BLOOMX_KEY_NONE;
	description->key = key;
	description->key_identity =
		hash_combine(description->source, string_hash(nodeToString(key), MaxAllocSize));
	description->key_generation = source ? source->generation : 0;
	description->key_version = source ? source->key_version : 0;
	description->field_types = bloomx_field_types(key);
	description->why_restoring = NULL;
	description->why_unusable =
		find_obstacle(description, source, &description->why_restoring);
}

/*
 * The verdict outlasts a change such as ANALYZE, after which all is found as it was.  The
 * filter may not be locked yet, so the stamps are left to bloomx_check_current().
 */
static void
update_filter(BloomxDescription *description)
{
	BloomxDescription old = *description;
	MemoryContext details =
		AllocSetContextCreate(CurrentMemoryContext, "bloomx description",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(details);
	HASH_SEQ_STATUS scan;

	description->is_read = description->may_have_new_stamps = true;
	description->is_current = false;
	description->layout.key_type = BLOOMX_KEY_NONE;
	read_filter(description);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(description->details = details, description->memory);
	if (old.details)
		MemoryContextDelete(old.details);

	bool is_same = description->source == old.source && description->mode == old.mode &&
				   description->key_version == old.key_version;

	description->is_current = old.is_current && is_same && !description->why_unusable &&
							  description->is_logged == old.is_logged;
	if (description->tables == NULL)
		return;
	hash_seq_init(&scan, description->tables);
	for (BloomxTrackedTable *table; (table = hash_seq_search(&scan)) != NULL;)
	{
		table->has_stamp = false;
		table->is_outdated |= !is_same;
	}
}

static void
update_table(BloomxDescription *description, BloomxTrackedTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(bloomx_new_memory("tracker"));
	BloomxTracker old = table->tracker;

	table->is_outdated = table->has_stamp = false;

	const BloomxTracker *new = bloomx_tracker_for(table->table, description->filter);

	table->tracker = new ? *new : (BloomxTracker){0};
	table->tracker.key = NULL;
	memset(table->tracker.triggers, 0, sizeof(table->tracker.triggers));

	/* A partitioned table is invalidated when a partition comes or goes. */
	description->is_current &=
		new &&new->holds_rows &&new->version == old.version &&new->is_complete ==
		old.is_complete &&new->is_unlogged == old.is_unlogged &&new->has_before_trigger ==
		old.has_before_trigger;
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Entries of tables that have left go too, so that a long connection does not keep them. */
static void
update_tables(BloomxDescription *description)
{
	List *outdated = NIL;
	HASH_SEQ_STATUS scan;

	description->has_outdated_table = false;
	hash_seq_init(&scan, description->tables);
	for (BloomxTrackedTable *table; (table = hash_seq_search(&scan)) != NULL;)
		if (table->is_outdated)
			outdated = lappend(outdated, table);
	foreach_ptr (BloomxTrackedTable, table, outdated)
	{
		/* Without a verdict to save, a table can be read when it is needed. */
		if (description->is_current)
			update_table(description, table);
		if (!description->is_current)
			hash_search(description->tables, &table->table, HASH_REMOVE, NULL);
	}
	list_free(outdated);
}

/* After an error, all is read again. */
void
bloomx_update_description(BloomxDescription *description)
{
	PG_TRY();
	{
		if (!description->is_read)
			update_filter(description);
		if (description->tables)
			update_tables(description);
	}
	PG_CATCH();
	{
		bloomx_invalidate_description(description, InvalidOid);
		description->is_current = false;
		PG_RE_THROW();
	}
	PG_END_TRY();
}

static BloomxTrackedTable *
enter_table(BloomxDescription *description, Oid relid)
{
	bool is_known;

	if (description->tables == NULL)
		description->tables =
			hash_create("bloomx tracked tables", 8,
						&(HASHCTL){.keysize = sizeof(Oid),
								   .entrysize = sizeof(BloomxTrackedTable),
								   .hcxt = description->memory},
						HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	BloomxTrackedTable *table =
		hash_search(description->tables, &relid, HASH_ENTER, &is_known);

	if (!is_known)
		*table = (BloomxTrackedTable){.table = relid};
	return table;
}

/* One that has no tracker is never trusted, and neither is one that an error left so. */
static inline bool
must_be_read(const BloomxTrackedTable *table)
{
	return table->is_outdated || !OidIsValid(table->tracker.filter);
}

/* The result lasts until the description is next updated. */
BloomxTrackedTable *
bloomx_tracked_table(BloomxDescription *description, Oid relid)
{
	BloomxTrackedTable *table = enter_table(description, relid);

	if (must_be_read(table))
		update_table(description, table);
	return table;
}

/*
 * The same for the table of a stamp, which is faster if that matches.  It ends any
 * verdict.
 */
BloomxTrackedTable *
bloomx_stamped_table(BloomxDescription *description, const BloomxStamp *stamp)
{
	BloomxTrackedTable *table = enter_table(description, stamp->table);

	if (must_be_read(table) && stamp->exists && stamp->table != description->source)
	{
		*table = (BloomxTrackedTable){.table = stamp->table};

		BloomxTracker tracker =
			bloomx_presumed_tracker(stamp->table, description->filter, description->mode,
									description->key_version);

		if (bloomx_stamp_state(*stamp, &tracker) == BLOOMX_CURRENT)
			table->tracker = tracker;
	}
	if (must_be_read(table))
		update_table(description, table);
	return table;
}
