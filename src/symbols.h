/*
 * symbols.h
 *	  Recognizing bloomx's SQL functions.
 */
#ifndef BLOOMX_SYMBOLS_H
#define BLOOMX_SYMBOLS_H

extern char *bloomx_symbol_of(Oid function);
extern bool bloomx_function_is(Oid function, const char *symbol);
extern Oid bloomx_find_function(Oid schema, const char *name, const char *symbol,
								const Oid *types, int count);

#endif
