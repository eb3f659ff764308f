/* The paths that a braid/1 login's streams take: the login's own, the user's, or the server's. */
#pragma once
#include "site.h"

/* Looks up each --path, and checks --mptcp. Returns false, having said why, if one is no use. */
bool paths_prepare(struct client *client);
/* Which of the user's paths the login is on; their count if it is on none. */
size_t paths_find_login(const struct site *site);
/* Gives the link the user's paths, or else the site's own, once that is known. */
void paths_add(struct site *site);
/* Adds the addresses in the server's welcome, unless the user has named paths. */
void paths_take_offers(struct site *site);
/* After a copy, warns of what was asked for and not used. */
void paths_review(struct site *site);
void paths_warn_of_plain_tcp(struct client *client, const char *hint);
