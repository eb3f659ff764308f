/* The files that say who may do what: grid-mapfile, signing policies and restrict_paths. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../fuzz.h"
#include "gsi/gridmap.h"
#include "gsi/names.h"
#include "gsi/signing.h"
#include "gsi/words.h"
#include "store/fence.h"

/* Returns the words in double quotes, with every byte escaped. */
static char *requote(const char *path)
{
	struct braid_words words = { .file = fopen(path, "re") };
	struct capture quoted;

	capture_begin(&quoted);
	while (braid_words_next_line(&words)) {
		for (const char *word; (word = braid_words_next(&words));) {
			fputc('"', quoted.out);
			while (*word)
				fprintf(quoted.out, "\\x%02x", (unsigned char)*word++);
			fputs("\" ", quoted.out);
		}
		fputc('\n', quoted.out);
	}
	fclose(words.file);
	return capture_end(&quoted);
}

static void try_words(struct input input)
{
	char *first = requote(write_file("words", input.bytes, input.len));
	char *second = requote(write_file("words", first, strlen(first)));

	CHECK(same_text(first, second));
	free(first);
	free(second);
}

static void try_subject(struct input input)
{
	char first[BRAID_DN_SIZE], second[BRAID_DN_SIZE];

	if (braid_dn_canonical(input.text, first))
		CHECK(braid_dn_canonical(first, second) && same_text(first, second));
	else
		CHECK(!braid_dn_equal(input.text, input.text));
}

/* The first line is the subject to look for. */
static void try_gridmap(struct input input)
{
	const char *subject = strsep(&input.text, "\n"), *text = input.text ? input.text : "";
	FILE *file = fopen(write_file("gridmap", text, strlen(text)), "re");
	char first[LOGIN_NAME_MAX], wanted[LOGIN_NAME_MAX];
	struct braid_error err;

	CHECK(file != nullptr);
	if (braid_gridmap_lookup(file, subject, nullptr, first, &err) == 0)
		CHECK(*subject && *first && !strchr(first, ',') &&
		      braid_gridmap_lookup(file, subject, first, wanted, &err) == 0);
	if (braid_gridmap_lookup(file, subject, "root", wanted, &err) == 0)
		CHECK(same_text(wanted, "root") && (strstr(text, "root") || strchr(text, '\\')));
	fclose(file);
}

static void set_name(X509_NAME *name, const char *common)
{
	CHECK(X509_NAME_add_entry_by_NID(name, NID_commonName, V_ASN1_UTF8STRING,
					 (const uint8_t *)common, -1, -1, 0));
}

/* The first line is the common name of a certificate from /CN=CA. */
static void try_signing_policy(struct input input)
{
	const char *common = strsep(&input.text, "\n"), *text = input.text ? input.text : "";
	struct braid_trust trust = { .fd = AT_FDCWD };
	X509 *cert = X509_new();
	struct braid_error err;
	char path[PATH_MAX];

	set_name(X509_get_issuer_name(cert), "CA");
	set_name(X509_get_subject_name(cert), common);
	CHECK(!braid_trust_open(&trust, X509_get_issuer_name(cert), "signing_policy", path));
	write_file(path, text, strlen(text));
	if (braid_signing_check(&trust, cert, &err) == 0)
		CHECK(strchr(text, '\\') ||
		      (strcasestr(text, "/CN=CA") && strcasestr(text, "CA:sign")));
	if (braid_check_host(cert, "host", &err) == 0)
		CHECK(strcasestr(common, "host") != nullptr);
	X509_free(cert);
	unlink(path);
}

/* The first line is a path, and the rest are rules. */
static void try_fence(struct input input)
{
	const struct braid_whereabouts where = { "/open/dir", "/open", "me" };
	char *path = strsep(&input.text, "\n");
	struct braid_fence fence = {};
	struct braid_error err;

	plant_tree();
	if (input.text && braid_fence_parse(&fence, input.text, &where, &err) == 0) {
		braid_fence_tidy(&fence, path);
		CHECK(*path != '/' || !strstr(path, "/../"));
		char real[PATH_MAX];

		if (braid_fence_locate(&fence, path, BRAID_MAY_WRITE, real) == 0) {
			CHECK(braid_fence_check(&fence, path, BRAID_MAY_SEE) == 0);
			CHECK(*real == '/' && !strstr(real, "/../") &&
			      strncmp(real, "/open/out/", 10) != 0);
			braid_fence_check_rename(&fence, real, real, S_IFDIR);
		} else {
			CHECK(braid_fence_check_link(&fence, path) < 0);
		}
	}
	braid_fence_dispose(&fence);
	check_tree();
}

const struct seed seeds[] = {
	SEED(try_words, "\xef\xbb\xbf"
			"bare 'single' \"a\\x41\\\"\"\t# note\r\n\"open\rlast"),
	SEED(try_subject, "/O=Grid/E=a@b/USERID=\xc3\xa9"),
	SEED(try_gridmap, "/CN=A B\n/CN=A B x\n\"/cn=a b\" me,,root other\n"),
	SEED(try_signing_policy, "ftp/host\naccess_id_CA X509 '/CN=CA'\npos_rights globus CA:sign\n"
				 "cond_subjects globus '\"/O=*\" \"/CN=*h?st\"'\n"),
	SEED(try_fence, "/open/dir/../out/file\nRW$HOME, R~/$USER,N/open/*.key,W/open/out/%3A"),
	{},
};
