/* Names in JSON. The library itself does not link Jansson, so this is all here. */
#pragma once
#include <jansson.h>
#include <stdlib.h>

#include "wire/text.h"

/* JSON cannot hold text that is not UTF-8. That goes under KEY_escaped instead, with %XX. */
static inline void braid_json_set_text(json_t *object, const char *key, const char *text)
{
	char *escaped = nullptr, other_key[64];
	size_t len;

	if (json_object_set_new(object, key, json_string(text)) == 0)
		return;
	FILE *out = open_memstream(&escaped, &len);

	if (!out)
		return;
	braid_put_percent(out, text);
	snprintf(other_key, sizeof(other_key), "%s_escaped", key);
	if (fclose(out) == 0)
		json_object_set_new(object, other_key, json_string(escaped));
	free(escaped);
}
