/* As much of XML as S3's replies need. */
#ifndef NET_XML_H
#define NET_XML_H

#include "base/common.h"

/* An object from each element's path ("/Error/Code") to the list of the texts of the elements that
 * have it. NULL if the text is no XML. */
json_t *xml_read(const char *text, size_t bytes);
/* NULL if there is none. `document` may be NULL. */
const char *xml_text(const json_t *document, const char *path, size_t index);

#endif
