/* braid cred init: a CA of a site's own, and all that a server and its users need from it.
 *
 *   ca/cacert.pem, ca/cakey.pem   certificates/<hash>.0, <hash>.signing_policy
 *   hostcert.pem, hostkey.pem     grid-mapfile      server.env
 *   users/<account>/usercert.pem, userkey.pem, client.env
 */
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "cred_files.h"
#include "gsi/gridmap.h"
#include "gsi/issue.h"
#include "gsi/names.h"
#include "report.h"
#include "util.h"
#include "wire/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum { KEY_BITS = 2048, CA_KEY_BITS = 3072, CA_DAYS = 3650, DAY = 86400, NAME_LEN_MAX = 64 };

struct site {
	char root[PATH_MAX];	     /* also the working directory */
	char unit[NAME_LEN_MAX + 1]; /* sets this site's subjects apart from any other's */
	time_t not_after;
	bool hosts_named;
	struct braid_cred ca;
};

static int make_directory(const char *path, mode_t mode, struct braid_error *err)
{
	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return 0;
	int rc = braid_errno();

	return braid_fail(err, BRAID_FAULT_FILES, -rc, "cannot make %s: %s", path, strerror(-rc));
}

/* Issues /O=braid/OU=<unit>[/OU=<group>]/CN=<name>, and saves it as <stem>cert.pem and key.pem. */
static int issue(struct site *site, struct braid_cred *cred, const char *stem, const char *group,
		 const char *name, struct braid_issue what, struct braid_error *err)
{
	const struct braid_cred *issuer = site->ca.key ? &site->ca : nullptr;
	const char *const parts[][2] = {
		{ "O", "braid" }, { "OU", site->unit }, { "OU", group }, { "CN", name }
	};
	X509_NAME *subject = X509_NAME_new();
	char path[PATH_MAX];
	bool ok = subject;

	for (size_t i = 0; ok && i < BRAID_COUNT(parts); i++)
		ok = !parts[i][1] ||
		     X509_NAME_add_entry_by_txt(subject, parts[i][0], MBSTRING_ASC,
						(const uint8_t *)parts[i][1], -1, -1, 0);
	what.subject = subject;
	what.key = ok ? EVP_RSA_gen(issuer ? KEY_BITS : CA_KEY_BITS) : nullptr;
	int rc = cred_assemble(cred, what.key, what.key ? braid_issue(&what, issuer) : nullptr,
			       nullptr, err);

	X509_NAME_free(subject);
	snprintf(path, sizeof(path), "%skey.pem", stem);
	if (rc == 0)
		rc = cred_save_parts(path, cred, CRED_KEY, err);
	snprintf(path, sizeof(path), "%scert.pem", stem);
	return rc < 0 ? rc : cred_save_parts(path, cred, CRED_CERT, err);
}

static int load_or_make_ca(struct site *site, struct braid_error *err)
{
	static const struct braid_extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:TRUE" },
		{ NID_key_usage, "critical,keyCertSign,cRLSign" },
		{ NID_subject_key_identifier, "hash" },
	};
	const struct braid_issue what = { .not_after = time(nullptr) + (time_t)CA_DAYS * DAY,
					  .extensions = extensions,
					  .extension_count = BRAID_COUNT(extensions) };
	uint8_t random[6];

	if (access("ca/cacert.pem", F_OK) == 0) {
		int rc = braid_cred_load(&site->ca, "ca/cacert.pem", "ca/cakey.pem", nullptr, err);

		if (rc == 0)
			X509_NAME_get_text_by_NID(X509_get_subject_name(braid_cred_cert(&site->ca)),
						  NID_organizationalUnitName, site->unit,
						  sizeof(site->unit));
		return rc;
	}
	RAND_bytes(random, sizeof(random));
	braid_format_hex(stpcpy(site->unit, "site-"), random, sizeof(random));
	int rc = make_directory("ca", 0700, err);

	return rc < 0 ? rc
		      : issue(site, &site->ca, "ca/ca", nullptr, "Certificate Authority", what,
			      err);
}

static int write_trust(struct site *site, struct braid_error *err)
{
	X509 *ca = braid_cred_cert(&site->ca);
	char path[64], dn[BRAID_DN_SIZE];
	int rc = make_directory("certificates", 0755, err);

	snprintf(path, sizeof(path), "certificates/%08lx.0", X509_subject_name_hash(ca));
	if (rc == 0)
		rc = cred_save_parts(path, &site->ca, CRED_CERT, err);
	if (rc < 0)
		return rc;
	BIO *policy = BIO_new(BIO_s_mem());

	BIO_printf(policy,
		   "access_id_CA X509 '%s'\npos_rights globus CA:sign\n"
		   "cond_subjects globus '\"/O=braid/OU=%s/*\"'\n",
		   braid_dn_subject(ca, dn), site->unit);
	stpcpy(strrchr(path, '.'), ".signing_policy");
	return cred_save(path, policy, 0644, err);
}

/* A certificate is issued only if there is none that is still good. */
static int ensure_certificate(struct site *site, const char *stem, const char *group,
			      const char *name, const char *alternatives, struct braid_error *err)
{
	const struct braid_extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:FALSE" },
		{ NID_key_usage, "critical,digitalSignature,keyEncipherment" },
		{ NID_ext_key_usage, alternatives ? "serverAuth,clientAuth" : "clientAuth" },
		{ NID_authority_key_identifier, "keyid" },
		{ NID_subject_alt_name, alternatives },
	};
	const struct braid_issue what = { .not_after = site->not_after,
					  .extensions = extensions,
					  .extension_count = BRAID_COUNT(extensions) };
	char path[PATH_MAX];
	struct braid_cred cred;

	snprintf(path, sizeof(path), "%scert.pem", stem);
	int rc = braid_cred_load(&cred, path, nullptr, nullptr, err);

	if (rc == -ENOENT || (rc == 0 && braid_cred_expiry(&cred) <= time(nullptr))) {
		braid_cred_dispose(&cred);
		rc = issue(site, &cred, stem, group, name, what, err);
	}
	braid_cred_dispose(&cred);
	return rc;
}

/* Each pair is a variable and a file below the site. */
static int write_environment(const struct site *site, const char *path,
			     const char *const pairs[][2], size_t count, struct braid_error *err)
{
	BIO *text = BIO_new(BIO_s_mem());

	for (size_t i = 0; i < count; i++) {
		BIO_printf(text, "export %s='", pairs[i][0]);
		for (const char *at = site->root; *at; at++)
			BIO_printf(text, *at == '\'' ? "'\\%c'" : "%c", *at);
		BIO_printf(text, "/%s'\n", pairs[i][1]);
	}
	return cred_save(path, text, 0644, err);
}

/* Copies the next name of a list with commas into name. Returns false at the end. */
static bool next_name(const char **list, char name[NAME_LEN_MAX + 2])
{
	size_t len = strcspn(*list += strspn(*list, ", "), ", ");

	snprintf(name, NAME_LEN_MAX + 2, "%.*s", (int)len, *list);
	*list += len;
	return len > 0;
}

static int make_host(struct site *site, const char *hosts, struct braid_error *err)
{
	static const char *const variables[][2] = { { "X509_CERT_DIR", "certificates" },
						    { "X509_USER_CERT", "hostcert.pem" },
						    { "X509_USER_KEY", "hostkey.pem" },
						    { "GRIDMAP", "grid-mapfile" } };
	char name[NAME_LEN_MAX + 2], first[sizeof(name)] = "", *alternatives = nullptr;
	struct braid_cred host;
	size_t len;
	FILE *out = open_memstream(&alternatives, &len);

	if (!out)
		return braid_no_memory(err);
	for (const char *rest = hosts; next_name(&rest, name);) {
		ASN1_OCTET_STRING *address = a2i_IPADDRESS(name);

		fprintf(out, "%s%s:%s", *first ? "," : "", address ? "IP" : "DNS", name);
		ASN1_OCTET_STRING_free(address);
		if (!*first)
			stpcpy(first, name);
	}
	fclose(out);
	int rc = ensure_certificate(site, "host", "hosts", first, alternatives, err);

	free(alternatives);
	if (rc < 0 || (rc = braid_cred_load(&host, "hostcert.pem", nullptr, nullptr, err)) < 0)
		return rc;
	while (rc == 0 && site->hosts_named && next_name(&hosts, name))
		rc = braid_advise(err, braid_check_host(braid_cred_cert(&host), name, err),
				  "remove hostcert.pem to have a new one made");
	braid_cred_dispose(&host);
	return rc < 0 ? rc
		      : write_environment(site, "server.env", variables, BRAID_COUNT(variables),
					  err);
}

static int map_user(const struct site *site, const char *account, struct braid_error *err)
{
	char dn[BRAID_DN_SIZE], found[LOGIN_NAME_MAX];
	FILE *map = fopen("grid-mapfile", "a+e");

	if (!map)
		return braid_file_error(err, braid_errno(), "open the grid-mapfile");
	snprintf(dn, sizeof(dn), "/O=braid/OU=%s/OU=users/CN=%s", site->unit, account);
	if (braid_gridmap_lookup(map, dn, nullptr, found, err) < 0) {
		bool line_open = fseek(map, -1, SEEK_END) == 0 && fgetc(map) != '\n';

		fseek(map, 0, SEEK_END);
		fprintf(map, "%s\"%s\" %s\n", line_open ? "\n" : "", dn, account);
	}
	return braid_file_error(err, fclose(map) == 0 ? 0 : braid_errno(),
				"write the grid-mapfile");
}

static int make_user(struct site *site, const char *account, struct braid_error *err)
{
	char home[128], stem[160], cert[160], key[160], environment[160];
	const char *const variables[][2] = { { "X509_CERT_DIR", "certificates" },
					     { "X509_USER_CERT", cert },
					     { "X509_USER_KEY", key } };

	snprintf(home, sizeof(home), "users/%s", account);
	snprintf(stem, sizeof(stem), "%s/user", home);
	snprintf(cert, sizeof(cert), "%scert.pem", stem);
	snprintf(key, sizeof(key), "%skey.pem", stem);
	snprintf(environment, sizeof(environment), "%s/client.env", home);
	int rc = make_directory("users", 0755, err);

	if (rc == 0)
		rc = make_directory(home, 0700, err);
	if (rc == 0)
		rc = ensure_certificate(site, stem, "users", account, nullptr, err);
	if (rc == 0)
		rc = write_environment(site, environment, variables, BRAID_COUNT(variables), err);
	return rc < 0 ? rc : map_user(site, account, err);
}

static int make_site(struct site *site, const char *directory, const char *hosts, const char *users,
		     struct braid_error *err)
{
	char account[NAME_LEN_MAX + 2];
	int rc = make_directory(directory, 0755, err);

	if (rc == 0 && (chdir(directory) < 0 || !getcwd(site->root, sizeof(site->root))))
		rc = braid_file_error(err, braid_errno(), "enter the directory");
	if (rc == 0)
		rc = load_or_make_ca(site, err);
	if (rc == 0)
		rc = write_trust(site, err);
	if (rc == 0)
		rc = make_host(site, hosts, err);
	while (rc == 0 && next_name(&users, account))
		rc = make_user(site, account, err);
	return rc;
}

/* Names go into paths, subjects and shell files as they are. Returns false after reporting. */
static bool check_names(const char *option, const char *list, const char *allowed)
{
	char name[NAME_LEN_MAX + 2];
	bool any = false, ok = true;

	for (; ok && next_name(&list, name); any = true)
		ok = *name != '.' && strlen(name) <= NAME_LEN_MAX && !name[strspn(name, allowed)];
	if (!ok || !any)
		report_usage("%s takes names of up to %d letters, digits, '.', '_' and '-', and "
			     "not '%s'",
			     option, NAME_LEN_MAX, name);
	return ok && any;
}

static void explain_next_steps(const struct site *site, const char *users)
{
	char account[NAME_LEN_MAX + 2];

	next_name(&users, account);
	fputs("The site is in ", stdout);
	braid_put_printable(stdout, site->root);
	printf(". Keep ca/cakey.pem secret. From there:\n"
	       "  to serve:  . ./server.env && braid-server%s\n"
	       "  to copy:   . ./users/%s/client.env && braid cp ...\n"
	       "On another machine a user needs certificates/ and their two .pem files, in "
	       "~/.globus.\n",
	       strcmp(account, "root") == 0 ? " -allow-root" : "", account);
}

void command_cred_init(const struct options *options)
{
	char own[HOST_NAME_MAX + 1] = "localhost", own_hosts[sizeof(own) + 32];
	const struct passwd *me = getpwuid(getuid());
	const char *users = options->user ? options->user : me ? me->pw_name : "";
	struct site site = { .hosts_named = options->host };
	struct braid_error err;
	uint64_t days = 397;

	gethostname(own, sizeof(own) - 1);
	snprintf(own_hosts, sizeof(own_hosts), "%s,localhost,127.0.0.1,::1", own);
	const char *hosts = options->host ? options->host : own_hosts;

	if (options->days && (!braid_parse_number(options->days, CA_DAYS, &days) || days == 0)) {
		report_usage("--days takes a number from 1 to %d", CA_DAYS);
		return;
	}
	if (!check_names("--host", hosts, LETTERS ":") || !check_names("--user", users, LETTERS))
		return;
	site.not_after = time(nullptr) + (time_t)days * DAY;
	if (make_site(&site, options->count ? options->operands[0] : "site", hosts, users, &err) <
	    0)
		report_error("", nullptr, &err);
	else if (!options->quiet)
		explain_next_steps(&site, users);
	braid_cred_dispose(&site.ca);
}
