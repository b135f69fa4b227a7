/* What the word after a command names: a standard operator, a .ow file or a model. */
#ifndef OW_CLI_SUBJECT_H
#define OW_CLI_SUBJECT_H

#include "opweld.h"

/* Also true of a plain word that names nothing. */
bool names_standard_operator(const char *subject);
/* By its ending or, for a regular file, its first byte. */
bool names_model(const char *subject);

/* "name", "file.ow" or "file.ow:name", which it cuts to the path. A file's module is to be freed,
 * also after a failure. */
ow_status open_operator(char *name, ow_module **module, ow_operator **op, ow_error *error);

#endif
