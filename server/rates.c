#include "rates.h"

#include <stdlib.h>
#include <string.h>

#include "cm/shares.h"
#include "cm/split.h"
#include "util.h"
#include "wire/text.h"

typedef bool parse_fn(const char *text, uint64_t *value);

static bool parse_weight(const char *text, uint64_t *weight)
{
	return braid_parse_number(text, BRAID_SHARE_WEIGHT_MAX, weight) && *weight;
}

/* In a list of USER=VALUE, where * stands for all others. Returns false if any of it is amiss. */
static bool look_up(const char *list, const char *user, parse_fn *parse, uint64_t *value)
{
	char word[LOGIN_NAME_MAX + 32];
	bool named = false;

	while (braid_scan_item(&list, word, sizeof(word))) {
		char *equals = strrchr(word, '=');
		uint64_t one;

		if (!equals || equals == word || strpbrk(word, " \t") || !parse(equals + 1, &one))
			return false;
		*equals = '\0';
		named |= strcmp(word, user) == 0;
		if (strcmp(word, named ? user : "*") == 0)
			*value = one;
	}
	return true;
}

int rates_check(const struct options *options, struct braid_error *err)
{
	uint64_t ignored;

	if (!look_up(options->user_rates, "", braid_rate_parse, &ignored))
		return options_refuse(err, "user_rates is %s, and not such as alice=1G,*=200M",
				      options->user_rates);
	if (!look_up(options->user_weights, "", parse_weight, &ignored))
		return options_refuse(
			err, "user_weights is %s, and not such as alice=3,*=1, from 1 to %d",
			options->user_weights, BRAID_SHARE_WEIGHT_MAX);
	return 0;
}

uint32_t rates_weight_of(const struct options *options, const char *user)
{
	uint64_t weight = 1;

	look_up(options->user_weights, user, parse_weight, &weight);
	return (uint32_t)weight;
}

/* A user's logins lie together in the arrays. */
struct user {
	size_t first, count;
	uint64_t most; /* UINT64_MAX for no limit */
	uint64_t needed;
};

struct plan {
	struct visitor **logins;
	struct user *users;
	struct braid_claim *by_login, *by_user;
	size_t login_count, user_count;
};

static int by_account(const void *a, const void *b)
{
	return strcmp((*(struct visitor *const *)a)->user, (*(struct visitor *const *)b)->user);
}

static void group(struct plan *plan, struct roster *roster, const struct options *options)
{
	struct visitor *login;

	TAILQ_FOREACH (login, &roster->stages[STAGE_LOGGED_IN], entry)
		plan->logins[plan->login_count++] = login;
	qsort((void *)plan->logins, plan->login_count, sizeof(struct visitor *), by_account);
	for (size_t i = 0; i < plan->login_count; i++) {
		const char *name = plan->logins[i]->user;
		uint64_t most = 0;

		if (i == 0 || strcmp(name, plan->logins[i - 1]->user) != 0) {
			look_up(options->user_rates, name, braid_rate_parse, &most);
			plan->by_user[plan->user_count].weight = rates_weight_of(options, name);
			plan->users[plan->user_count++] =
				(struct user){ .first = i, .most = most ? most : UINT64_MAX };
		}
		plan->users[plan->user_count - 1].count++;
	}
}

/* A little more than it has used, or any amount if its quota has held it back. */
static uint64_t need_of(struct visitor *login, size_t way, uint64_t elapsed_us)
{
	struct braid_quota *quota = &login->seat->quotas[way];
	uint64_t spent = quota->spent;
	double used = (double)(spent - login->spent[way]) * 1e6 / (double)elapsed_us;

	login->spent[way] = spent;
	return atomic_exchange(&quota->held, false) ? BRAID_RATE_MAX
						    : (uint64_t)MIN(used * 1.25, BRAID_RATE_MAX);
}

/* What nobody needs is split too, so that whoever speeds up next finds room. */
static void split_among_users(struct plan *plan, uint64_t total)
{
	uint64_t spare = total;

	for (size_t i = 0; i < plan->user_count; i++)
		plan->by_user[i].limit = MIN(plan->users[i].needed, plan->users[i].most);
	braid_split(total, plan->by_user, plan->user_count);
	for (size_t i = 0; i < plan->user_count; i++) {
		spare -= plan->users[i].needed = plan->by_user[i].share;
		plan->by_user[i].limit = plan->users[i].most - plan->users[i].needed;
	}
	braid_split(spare, plan->by_user, plan->user_count);
}

static void split_among_logins(struct plan *plan, const struct user *user, uint64_t rate,
			       size_t way)
{
	struct braid_claim *claims = plan->by_login + user->first;
	uint64_t spare = rate;

	braid_split(rate, claims, user->count);
	for (size_t i = 0; i < user->count; i++)
		spare -= claims[i].share;
	for (size_t i = 0; i < user->count; i++)
		plan->logins[user->first + i]->seat->quotas[way].rate =
			rate == UINT64_MAX
				? 0
				: MAX(claims[i].share + spare / user->count, SEAT_LEAST_RATE);
}

static void allot(struct plan *plan, uint64_t total, size_t way, uint64_t elapsed_us)
{
	for (struct user *user = plan->users; user < plan->users + plan->user_count; user++) {
		user->needed = 0;
		for (size_t i = user->first; i < user->first + user->count; i++) {
			plan->by_login[i] = (struct braid_claim){
				.weight = 1, .limit = need_of(plan->logins[i], way, elapsed_us)
			};
			user->needed += plan->by_login[i].limit;
		}
	}
	if (total)
		split_among_users(plan, total);
	for (size_t i = 0; i < plan->user_count; i++)
		split_among_logins(plan, &plan->users[i],
				   total ? plan->users[i].needed + plan->by_user[i].share
					 : plan->users[i].most,
				   way);
}

/* Without memory, the rates stay as they are until the next call. */
void rates_allot(struct roster *roster, const struct options *options, uint64_t elapsed_us)
{
	size_t room = roster->counts[STAGE_LOGGED_IN] + 1;
	struct visitor **logins = (struct visitor **)calloc(room, sizeof(struct visitor *));
	struct user *users = calloc(room, sizeof(*users));
	struct braid_claim *claims = calloc(2 * room, sizeof(*claims));

	if (logins && users && claims) {
		struct plan plan = { logins, users, claims, claims + room, 0, 0 };

		group(&plan, roster, options);
		for (size_t way = 0; way < 2; way++)
			allot(&plan, options->total_rate, way, elapsed_us + 1);
	}
	free((void *)logins);
	free(users);
	free(claims);
}
