"""Debian's Slurm, as a cluster of several nodes on a host of the testbed."""

import contextlib
import os
import socket

from .programs import Client, environment, tool
from .servers import Daemon, wait_until

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge
StateSaveLocation={home}
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/%n
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
LaunchParameters=use_interactive_step
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
NodeName=n[1-{nodes}] NodeHostname={host} NodeAddr=127.0.0.1 Port=[7001-{last_port}] CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextlib.contextmanager
def slurm(host, home, nodes):
    """Yields a client that runs its arguments as a command of that cluster."""
    name = socket.gethostname().partition(".")[0]
    settings = SETTINGS.format(host=name, home=home, nodes=nodes, last_port=7000 + nodes)
    (home / "slurm.conf").write_text(settings)
    (key := home / "key").write_bytes(os.urandom(32))
    key.chmod(0o600)
    env = environment(SLURM_CONF=home / "slurm.conf")
    # Slurm looks up even 127.0.0.1 only if the host has some other address.
    host.run(tool("ip"), "address", "add", "10.77.0.1/32", "dev", "lo")
    files = [f"--{kind}-file={home}/{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:

        def start(program, *words):
            return stack.enter_context(Daemon([*host.prefix, tool(program), *words], env))

        start("munged", "--foreground", "--force", f"--socket={home}/munge", *files)
        wait_until((home / "munge").exists)
        start("slurmctld", "-D", "-i").await_log("Running as primary")
        for number in range(1, nodes + 1):
            (home / f"n{number}").mkdir()
            start("slurmd", "-D", "-N", f"n{number}")
        client = Client(host.prefix, env)
        wait_until(lambda: client("sinfo", "-hNo%t").stdout.split() == [b"idle"] * nodes, 60)
        yield client
