#include "gsi/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util.h"

struct place {
	const char *variable; /* null for the root directory */
	const char *name;
};

static bool join(char *path, const char *variable, const char *name, const char *more)
{
	const char *base = variable ? getenv(variable) : "";

	if (base && (*base || !variable) &&
	    snprintf(path, PATH_MAX, "%s%s%s%s", base, *name ? "/" : "", name, more) < PATH_MAX)
		return true;
	*path = '\0';
	return false;
}

bool braid_path_from_env(char path[PATH_MAX], const char *variable)
{
	return join(path, variable, "", "");
}

bool braid_path_under(char path[PATH_MAX], const char *variable, const char *name)
{
	return join(path, variable, name, "");
}

bool braid_path_trust(char path[PATH_MAX])
{
	static const struct place places[] = {
		{ "HOME", ".globus/certificates" },
		{ nullptr, "etc/grid-security/certificates" },
		{ "GLOBUS_LOCATION", "share/certificates" },
	};

	if (braid_path_from_env(path, "X509_CERT_DIR"))
		return true;
	for (size_t i = 0; i < BRAID_COUNT(places); i++)
		if (join(path, places[i].variable, places[i].name, "") && access(path, X_OK) == 0)
			return true;
	*path = '\0';
	return false;
}

void braid_path_proxy(char path[PATH_MAX])
{
	if (!braid_path_from_env(path, "X509_USER_PROXY"))
		snprintf(path, PATH_MAX, "/tmp/x509up_u%u", getuid());
}

void braid_path_user(char cert[PATH_MAX], char key[PATH_MAX])
{
	char bundle[PATH_MAX];

	if (!braid_path_from_env(key, "X509_USER_KEY"))
		braid_path_under(key, "HOME", ".globus/userkey.pem");
	if (braid_path_from_env(cert, "X509_USER_CERT"))
		return;
	braid_path_under(cert, "HOME", ".globus/usercert.pem");
	if (access(cert, F_OK) < 0 && braid_path_under(bundle, "HOME", ".globus/usercred.p12") &&
	    access(bundle, F_OK) == 0) {
		stpcpy(cert, bundle);
		stpcpy(key, bundle);
	}
}

bool braid_path_host(char cert[PATH_MAX], char key[PATH_MAX])
{
	static const struct place places[] = {
		{ nullptr, "etc/grid-security" },
		{ "GLOBUS_LOCATION", "etc" },
		{ "HOME", ".globus" },
	};

	for (size_t i = 0; i < BRAID_COUNT(places); i++)
		if (join(cert, places[i].variable, places[i].name, "/hostcert.pem") &&
		    join(key, places[i].variable, places[i].name, "/hostkey.pem") &&
		    access(key, R_OK) == 0)
			return true;
	*cert = *key = '\0';
	return false;
}
