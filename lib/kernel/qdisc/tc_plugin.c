/* Teaches tc the parameters and statistics of afcd and fall. It is built as q_afcd.so and
 * q_fall.so.
 */
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <string.h>

#include "kernel/afd.h"
#include "netlink.h"

/* tc exports these, and installs no header for them. */
struct qdisc_util {
	struct qdisc_util *next;
	const char *id;
	int (*parse)(const struct qdisc_util *util, int argc, char **argv, struct nlmsghdr *message,
		     const char *device);
	int (*print)(const struct qdisc_util *util, FILE *out, struct rtattr *options);
	int (*print_stats)(const struct qdisc_util *util, FILE *out, struct rtattr *stats);
	void *for_classes[3];
};

enum { PRINT_ANY = 4, COLOR_NONE = 6, MESSAGE_MAX = 1024 };

int addattr32(struct nlmsghdr *message, int size, int type, __u32 value);
struct rtattr *addattr_nest(struct nlmsghdr *message, int size, int type);
int addattr_nest_end(struct nlmsghdr *message, struct rtattr *nest);
int parse_rtattr(struct rtattr *attrs[], int last, struct rtattr *first, int len);
int get_time(unsigned *us, const char *text);
int get_unsigned(unsigned *value, const char *text, int base);
int print_color_uint(int type, int color, const char *key, const char *format, unsigned value);

static const char *delay_name(const struct qdisc_util *util)
{
	return strcmp(util->id, "fall") == 0 ? "rtt" : "target";
}

static bool is_time(const char *text, unsigned *us)
{
	return get_time(us, text) == 0 && *us > 0 && *us <= BRAID_AFD_TIME_MAX_US;
}

/* Returns the attribute that a name and a value make, or 0. */
static int parse_pair(const struct qdisc_util *util, char **words, unsigned *value)
{
	if (strcmp(words[0], "limit") == 0)
		return get_unsigned(value, words[1], 10) == 0 && *value ? BRAID_AFD_ATTR_LIMIT : 0;
	if (!is_time(words[1], value))
		return 0;
	return strcmp(words[0], delay_name(util)) == 0 ? BRAID_AFD_ATTR_DELAY
	       : strcmp(words[0], "interval") == 0     ? BRAID_AFD_ATTR_INTERVAL
						       : 0;
}

static int parse(const struct qdisc_util *util, int argc, char **argv, struct nlmsghdr *message,
		 const char *device)
{
	struct rtattr *nest = addattr_nest(message, MESSAGE_MAX, TCA_OPTIONS | NLA_F_NESTED);

	for (int i = 0; i < argc; i++) {
		unsigned value = strcmp(argv[i], "ecn") == 0;
		int attr = value || strcmp(argv[i], "noecn") == 0 ? BRAID_AFD_ATTR_ECN
			   : ++i < argc ? parse_pair(util, argv + i - 1, &value)
					: 0;

		if (!attr || addattr32(message, MESSAGE_MAX, attr, value) < 0) {
			fprintf(stderr,
				"%s takes [%s TIME] [interval TIME] [limit PACKETS] [ecn | noecn], "
				"with times from 1us to 10s\n",
				util->id, delay_name(util));
			return -1;
		}
	}
	addattr_nest_end(message, nest);
	return 0;
}

static void put(const char *name, const char *unit, const void *bytes)
{
	char format[64];
	__u32 value;

	memcpy(&value, bytes, sizeof(value));
	snprintf(format, sizeof(format), "%s %%u%s ", name, unit);
	print_color_uint(PRINT_ANY, COLOR_NONE, name, format, value);
}

static int print(const struct qdisc_util *util, FILE *out, struct rtattr *options)
{
	const char *const names[BRAID_AFD_ATTRS] = { "", delay_name(util), "interval", "limit",
						     "ecn" };
	struct rtattr *attrs[BRAID_AFD_ATTRS] = {};

	if (options)
		parse_rtattr(attrs, BRAID_AFD_ATTRS - 1, RTA_DATA(options),
			     (int)RTA_PAYLOAD(options));
	for (int i = 1; i < BRAID_AFD_ATTRS; i++)
		if (attrs[i] && RTA_PAYLOAD(attrs[i]) >= sizeof(__u32))
			put(names[i], i <= BRAID_AFD_ATTR_INTERVAL ? "us" : "", RTA_DATA(attrs[i]));
	return 0;
}

static int print_stats(const struct qdisc_util *util, FILE *out, struct rtattr *stats)
{
	static const char *const names[BRAID_AFD_STATS] = { "flows",	"target_us",   "delay_us",
							    "marked",	"early_drops", "thinned",
							    "overflows" };

	if (!stats || RTA_PAYLOAD(stats) < BRAID_AFD_STATS * sizeof(__u32))
		return 0;
	for (int i = 0; i < BRAID_AFD_STATS; i++)
		put(names[i], "", (const __u32 *)RTA_DATA(stats) + i);
	return 0;
}

struct qdisc_util afcd_qdisc_util = { nullptr, "afcd", parse, print, print_stats, {} };
struct qdisc_util fall_qdisc_util = { nullptr, "fall", parse, print, print_stats, {} };
