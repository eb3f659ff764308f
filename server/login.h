/* Who is on the other end of a control connection. */
#pragma once
#include <limits.h>

#include "gsi/gss.h"
#include "store/fence.h"

struct login {
	/* Read before the process gives up root, and let go of at login: */
	struct braid_cred host;
	FILE *gridmap;
	struct braid_error unusable; /* why GSI cannot be offered, if it cannot */

	struct braid_trust trust;
	struct braid_gss gss;
	char subject[BRAID_DN_SIZE]; /* empty for an anonymous login */
	char user[LOGIN_NAME_MAX];   /* as USER asked; after login, the account */
	char home[PATH_MAX];
	unsigned failures;
	struct braid_join join; /* under braid/1; its id is empty if streams cannot join */
	struct braid_fence fence;
	bool done, chose_braid, anonymous, turned_away;
};

void login_init(struct login *login);
void login_dispose(struct login *login);

static inline bool login_is_secure(const struct login *login)
{
	return login->gss.state == BRAID_GSS_ESTABLISHED;
}
