/*
 * composite_key.h
 *	  One text key from several values.
 */
#ifndef BLOOMX_COMPOSITE_KEY_H
#define BLOOMX_COMPOSITE_KEY_H

/* Gives a value's text in a form that equal values share under any settings. */
typedef char *(*BloomxFieldWriter)(Datum value);

extern BloomxFieldWriter bloomx_field_writer(Oid type, Oid collation);
extern text *bloomx_composite_key(const BloomxFieldWriter *writers, const Datum *values,
								  const bool *nulls, int count);

#endif
