/*
 * create.h
 *	  Creating a filter table, giving it its first rows, and taking all of them away.
 */
#ifndef BLOOMX_TABLE_CREATE_H
#define BLOOMX_TABLE_CREATE_H

#include "table/handle.h"
#include "value/errors.h"

extern Oid bloomx_create_relation(Oid extension_schema, Oid schema, const char *name,
								  bool is_unlogged, const BloomxLayout *layout);
extern void bloomx_store_definition(Oid relid, const BloomxLayout *layout);
extern BloomxLayout bloomx_read_definition(Relation relation);
extern void bloomx_peek_head(BloomxHead *head, const BloomxTable *table);
extern void bloomx_lay_out(BloomxHandle *handle, BloomxKeyType key_type);
extern Snapshot bloomx_delete_all_rows(BloomxHandle *handle, const BloomxTable *table,
									   BloomxKeyType key_type);
extern void bloomx_write_blank(BloomxHandle *handle, const BloomxTable *table,
							   const BloomxLayout *layout);

static inline void
bloomx_require_key_type(const BloomxHandle *handle, BloomxKeyType key_type)
{
	if (unlikely(handle->key_type != key_type))
		bloomx_check_key_type(handle->key_type, key_type);
}

#endif
