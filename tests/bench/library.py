"""The library's channels beside bare TCP, which neither frames, orders nor checks."""

import json

from harness.programs import environment, tool
from harness.servers import Daemon
from testbed import MBIT, Network

from .measure import FLOOR_MARGIN, verdict
from .trials import WARM_UP_SECONDS, Trial

SECONDS = 8


def bare_rate(trial):
    with Network() as network:
        sender, receiver, (address,) = trial.hosts(network)
        listener = [*receiver.prefix, tool("iperf3"), "-s", "--forceflush"]
        network.enter_context(Daemon(listener, environment())).await_log("listening")
        times = ["-O", WARM_UP_SECONDS, "-t", SECONDS - WARM_UP_SECONDS]
        output = sender.run(tool("iperf3"), "-c", address, "-P", trial.streams, *times, "-J").stdout
    return json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8


def share_of_bare(name, links, streams):
    trial = Trial("auto", "cubic", links, streams, SECONDS)
    ours, bare = trial.run().throughput, bare_rate(trial)
    print(f"  {name:36}{8 * ours / MBIT:10.0f}{8 * bare / MBIT:10.0f}")
    return ours / bare


def library(_):
    print(f"\n{'One channel of the library: Mbit/s':38}{'libbraid':>10}{'iperf3':>10}")
    share_of_bare("loopback, 1 stream", [], 1)
    share = share_of_bare("1 Gbit/s and 30 ms, 4 streams", [{"rate": 1000 * MBIT, "rtt_ms": 30}], 4)
    return verdict(f"{share:.2f} of bare TCP on the link (within 10%)", share * FLOOR_MARGIN >= 1)
