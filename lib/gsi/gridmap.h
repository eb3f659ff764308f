/* The grid-mapfile: lines of "SUBJECT" ACCOUNT[,ACCOUNT...]. */
#pragma once
#include <limits.h>
#include <stdio.h>

#include "error.h"

/* GRIDMAP, else /etc/grid-security/grid-mapfile for root, else ~/.gridmap. */
void braid_gridmap_path(char path[PATH_MAX]);

/* Finds the account for a subject: wanted if the file allows it, or the first one if wanted is
 * null. Returns 0 or -EACCES. */
int braid_gridmap_lookup(FILE *file, const char *dn, const char *wanted,
			 char account[LOGIN_NAME_MAX], struct braid_error *err);
