/* Where Globus keeps its files. Each call leaves path empty if it has no answer. */
#pragma once
#include <limits.h>

bool braid_path_from_env(char path[PATH_MAX], const char *variable);
/* $variable/name */
bool braid_path_under(char path[PATH_MAX], const char *variable, const char *name);

/* X509_CERT_DIR, or the first of the usual directories that exists. */
bool braid_path_trust(char path[PATH_MAX]);
/* X509_USER_PROXY, or /tmp/x509up_u<uid>. */
void braid_path_proxy(char path[PATH_MAX]);
/* X509_USER_CERT and X509_USER_KEY, or the user's files in ~/.globus. */
void braid_path_user(char cert[PATH_MAX], char key[PATH_MAX]);
/* The first hostcert.pem and hostkey.pem, in the usual directories, that the caller can read. */
bool braid_path_host(char cert[PATH_MAX], char key[PATH_MAX]);
