/*
 * definition.h
 *	  What a filter table's schema says about it.
 */
#ifndef BLOOMX_TABLE_DEFINITION_H
#define BLOOMX_TABLE_DEFINITION_H

#include "utils/relcache.h"

#include "table/layout.h"

typedef enum BloomxMode
{
	BLOOMX_STANDS_ALONE,
	BLOOMX_KEEPS_DELETED, /* it has every key that has entered its source */
	BLOOMX_COUNTS_ROWS    /* it has the keys that its source has */
} BloomxMode;

extern Oid bloomx_create_relation(Oid extension_schema, Oid schema, const char *name,
								  bool is_unlogged, const BloomxLayout *layout);
extern void bloomx_store_definition(Oid relid, const BloomxLayout *layout);
extern BloomxLayout bloomx_read_definition(Relation relation);
extern void bloomx_store_mode(Oid relid, BloomxMode mode);
extern BloomxMode bloomx_read_mode(Oid relid);
extern void bloomx_store_unique(Oid relid, bool is_unique);
extern bool bloomx_is_unique(Oid relid);
extern bool bloomx_is_mode_constraint(Oid relid, const char *name);
extern void bloomx_store_storage(Oid relid);

#endif
