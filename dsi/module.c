/* The module as the server loads it: its table, a session's start and end, and commands. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "dsi.h"
#include "store/file.h"
#include "store/partial.h"
#include "store/scan.h"
#include "util.h"
#include "wire/ftp.h"

enum { SITE_BRAID = GLOBUS_GFS_MIN_CUSTOM_CMD, SITE_HELD, SITE_CONGESTION };
enum { WORDS_MAX = 8 };

static const globus_gfs_storage_iface_t *file_dsi;
static globus_extension_handle_t file_handle;
static globus_gfs_storage_iface_t table;
static struct settings site_settings;

globus_result_t result_of(const struct braid_error *err)
{
	return GlobusGFSErrorGeneric(err->text);
}

static void end_session(void *arg)
{
	struct session *session = arg;

	errand_end_all(session);
	bridge_dispose(&session->bridge);
	braid_engine_free(session->engine);
	braid_share_dispose(&session->share);
	braid_trust_dispose(&session->trust);
	SSL_CTX_free(session->tls);
	free(session);
}

static int prepare_session(struct session *session, struct braid_error *err)
{
	const char *perms = globus_gfs_config_get_string("perms");
	union braid_address client;

	sem_init(&session->errand_due, 0, 0);
	braid_share_init(&session->share, &session->pace, 1);
	session->settings = site_settings;
	session->file_mode =
		braid_file_mode(perms ? (mode_t)strtoul(perms, nullptr, 8) & ACCESSPERMS : 0644);
	session->has_control = globus_gfs_config_get_bool("inetd") &&
			       !globus_gfs_config_get_bool("ssh") &&
			       braid_net_remote_address(STDIN_FILENO, &client) == 0;
	if (!(session->engine = braid_engine_new()))
		return braid_no_memory(err);
	int rc = braid_port_range_from_env(&session->ports, err);

	return rc < 0 ? rc : bridge_init(&session->bridge, err);
}

static void start_session(globus_gfs_operation_t op, globus_gfs_session_info_t *info)
{
	struct session *session = calloc(1, sizeof(*session));
	globus_gfs_finished_info_t reply = { .type = GLOBUS_GFS_OP_SESSION_START };
	struct braid_error err;

	if ((session ? prepare_session(session, &err) : braid_no_memory(&err)) < 0) {
		if (session)
			end_session(session);
		globus_gridftp_server_operation_finished(op, result_of(&err), &reply);
		return;
	}
	/* The file DSI would say this itself, if its session were started. */
	globus_gridftp_server_set_checksum_support(
		op, "MD5:10;ADLER32:10;SHA1:10;SHA256:11;SHA512:12;");
	globus_gridftp_server_add_command(op, "SITE BRAID", SITE_BRAID, 3, WORDS_MAX,
					  "SITE BRAID policy=NAME ordered=0|1", GLOBUS_FALSE, 0);
	globus_gridftp_server_add_command(op, "SITE CONGESTION", SITE_CONGESTION, 2, 3,
					  "SITE CONGESTION [<sp> name]", GLOBUS_FALSE, 0);
	globus_gridftp_server_add_command(op, "SITE HELD", SITE_HELD, 3, 3,
					  "SITE HELD <sp> pathname", GLOBUS_TRUE,
					  GFS_ACL_ACTION_WRITE);
	session->started = reply;
	session->started.info.session.session_arg = session;
	globus_gridftp_server_operation_finished(op, GLOBUS_SUCCESS, &session->started);
}

static void site_braid(globus_gfs_operation_t op, globus_gfs_command_info_t *info,
		       struct session *session)
{
	struct settings *settings = &session->settings;
	struct braid_error err;
	char reply[sizeof(err.text) + 8], **words = nullptr;
	int count = 0, rc = 0;

	globus_gridftp_server_query_op_info(op, info->op_info, GLOBUS_GFS_OP_INFO_CMD_ARGS, &words,
					    &count);
	for (int i = 2; i < count && rc == 0; i++)
		rc = settings_parse(settings, words[i], false, &err);
	settings->ordered |= site_settings.ordered;
	if (rc < 0)
		snprintf(reply, sizeof(reply), "501 %s.\r\n", err.text);
	else
		snprintf(reply, sizeof(reply), "200 policy=%s,ordered=%d\r\n",
			 braid_policy_name(settings->policy), settings->ordered);
	globus_gridftp_server_finished_command(op, GLOBUS_SUCCESS, reply);
}

static void site_congestion(globus_gfs_operation_t op, globus_gfs_command_info_t *info,
			    struct session *session)
{
	char text[REFUSAL_TEXT], reply[sizeof(text) + 8], **words = nullptr;
	int count = 0;

	globus_gridftp_server_query_op_info(op, info->op_info, GLOBUS_GFS_OP_INFO_CMD_ARGS, &words,
					    &count);
	int code = transfer_choose_congestion(
		count > 2 ? words[2] : "", &session->settings.congestion, &session->controls, text);

	snprintf(reply, sizeof(reply), "%d %s\r\n", code, text);
	globus_gridftp_server_finished_command(op, GLOBUS_SUCCESS, reply);
}

static void site_held(globus_gfs_operation_t op, const char *path)
{
	char text[BRAID_FTP_RANGES_TEXT], reply[sizeof(text) + 8];
	struct braid_ranges held;
	struct braid_error err;
	int rc = braid_partial_held(nullptr, path, &held, &err);

	snprintf(reply, sizeof(reply), "213 %s\r\n",
		 braid_ftp_format_ranges(text, held.items, held.count));
	braid_ranges_dispose(&held);
	globus_gridftp_server_finished_command(op, rc < 0 ? result_of(&err) : GLOBUS_SUCCESS,
					       rc < 0 ? nullptr : reply);
}

/* Listings do not show partial files, so they must go with their names and their directories. */
static bool removes_with_partials(const globus_gfs_command_info_t *info)
{
	struct stat st;

	if (info->command == GLOBUS_GFS_CMD_RMD)
		return braid_remove_dir(AT_FDCWD, info->pathname) == 0;
	return info->command == GLOBUS_GFS_CMD_DELE &&
	       braid_partial_remove(nullptr, info->pathname) && lstat(info->pathname, &st) < 0;
}

static void command(globus_gfs_operation_t op, globus_gfs_command_info_t *info, void *session)
{
	if ((int)info->command == SITE_BRAID)
		site_braid(op, info, session);
	else if ((int)info->command == SITE_CONGESTION)
		site_congestion(op, info, session);
	else if ((int)info->command == SITE_HELD)
		site_held(op, info->pathname);
	else if (removes_with_partials(info))
		globus_gridftp_server_finished_command(op, GLOBUS_SUCCESS, nullptr);
	else
		file_dsi->command_func(op, info, nullptr);
}

static void stat_path(globus_gfs_operation_t op, globus_gfs_stat_info_t *info, void *session)
{
	if (!listing_answer(session, op, info))
		file_dsi->stat_func(op, info, nullptr);
}

/* These need the server's own data channel. */
static const char *setting_in_the_way(void)
{
	static const char *const switches[] = { "data_node", "hybrid" };
	static const char *const stacks[] = { "dc_default", "fs_default", "xnetmgr" };

	for (size_t i = 0; i < BRAID_COUNT(switches); i++)
		if (globus_gfs_config_get_bool(switches[i]))
			return switches[i];
	for (size_t i = 0; i < BRAID_COUNT(stacks); i++)
		if (globus_gfs_config_get_string(stacks[i]))
			return stacks[i];
	return nullptr;
}

static void fill_table(void)
{
	const char *obstacle = setting_in_the_way();

	table = *file_dsi;
	if (obstacle) {
		globus_gfs_log_message(GLOBUS_GFS_LOG_ERR,
				       "braid: %s is set, so the file DSI moves the data\n",
				       obstacle);
		return;
	}
	table.init_func = start_session;
	table.destroy_func = end_session;
	table.command_func = command;
	table.stat_func = stat_path;
	table.active_func = channel_active;
	table.passive_func = channel_passive;
	table.data_destroy_func = channel_destroy;
	table.send_func = errand_send;
	table.recv_func = errand_receive;
	table.list_func = errand_list;
	table.trev_func = errand_event;
}

GlobusExtensionDeclareModule(globus_gridftp_server_braid);

static int activate(void)
{
	const char *options = globus_gfs_config_get_string("dsi_options");
	struct braid_error err;

	if (options && settings_parse(&site_settings, options, true, &err) < 0) {
		globus_gfs_log_message(GLOBUS_GFS_LOG_ERR, "braid: %s: %s\n", options, err.text);
		return GLOBUS_FAILURE;
	}
	if (globus_extension_activate("globus_gridftp_server_file") != GLOBUS_SUCCESS ||
	    !(file_dsi = globus_extension_lookup(&file_handle, GLOBUS_GFS_DSI_REGISTRY, "file")))
		return GLOBUS_FAILURE;
	fill_table();
	return globus_extension_registry_add(GLOBUS_GFS_DSI_REGISTRY, "braid",
					     GlobusExtensionMyModule(globus_gridftp_server_braid),
					     &table);
}

static int deactivate(void)
{
	globus_extension_registry_remove(GLOBUS_GFS_DSI_REGISTRY, "braid");
	globus_extension_release(file_handle);
	return GLOBUS_SUCCESS;
}

static globus_version_t version = { .major = BRAID_MAJOR, .minor = BRAID_MINOR };

GlobusExtensionDefineModule(globus_gridftp_server_braid) = {
	.module_name = "globus_gridftp_server_braid",
	.activation_func = activate,
	.deactivation_func = deactivate,
	.version = &version,
};
