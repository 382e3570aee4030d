/*
 * text_form.h
 *	  The text form: a readable prefix, then the stored form in base64.
 */
#ifndef BLOOMX_TEXT_FORM_H
#define BLOOMX_TEXT_FORM_H

#include "core/filter.h"

extern char *bloomx_format_text(const BloomxFilter *filter);
extern BloomxStatus bloomx_parse_text(BloomxFilter *filter, const char *text);

#endif
