/*
 * text_form.h
 *	  The text form: a readable prefix, then the stored form in base64.
 */
#ifndef BLOOMX_TEXT_FORM_H
#define BLOOMX_TEXT_FORM_H

#include "core/filter.h"

/* The text form of a sealed filter, in newly allocated memory. */
extern char *bloomx_format_text(const BloomxFilter *filter);

/*
 * Parses and validates a text form.  On success the filter's bytes are newly
 * allocated, perhaps with some to spare.
 */
extern BloomxStatus bloomx_parse_text(BloomxFilter *filter, const char *text);

#endif
