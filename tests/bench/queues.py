"""AFCD and FaLL beside the kernel's own disciplines, in guests. docs/kernel.md has the method."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from testbed import MBIT, guest

from . import charts
from .measure import verdict

MIXED = [("a", "-C cubic"), ("a", "-C highspeed"), ("c", "-C reno")]
FLOOD = [*MIXED, ("c", "-u -l 1448 -b {mbit}M")]
OUTCAST = [("a", "-C cubic")] * 6 + [("c", "-C cubic")]


@dataclass
class Setting:
    name: str
    ours: str  # the discipline that was made for it
    mbit: int
    rtt_ms: int
    target_ms: int
    interval_ms: int
    min_rto_ms: int
    buffer_packets: int
    seconds: int
    cases: dict

    def disciplines(self):
        limit, size = f"limit {self.buffer_packets}", 1514 * self.buffer_packets
        times = f"target {self.target_ms}ms interval {self.interval_ms}ms {limit}"
        red = f"min {size // 5} max {size * 4 // 5} avpkt 1514 probability 0.02"
        return {
            "drop-tail": f"pfifo {limit}",
            "RED": f"red limit {size} {red} bandwidth {self.mbit}mbit",
            "CoDel": f"codel {times}",
            "fq_codel": f"fq_codel {times}",
            "AFCD": f"afcd {times}",
            "FaLL": f"fall rtt {self.rtt_ms}ms interval {self.interval_ms}ms {limit}",
        }

    def script(self):
        lines = [f"on r tc qdisc add dev to-{one} root netem delay {self.rtt_ms}ms" for one in "ac"]
        for host in "ac":
            lines.append(f"on {host} sysctl -q net.ipv4.tcp_no_metrics_save=1")
            route = f"default via $(on {host} ip route | awk '/default/ {{print $3}}')"
            lines.append(f"on {host} ip route change {route} rto_min {self.min_rto_ms}ms")
        for port in range(1, 1 + max(map(len, self.cases.values()))):
            lines.append(f"on b iperf3 -s -p {port} >/dev/null & await_port {port}")
        for case, flows in self.cases.items():
            for name, words in self.disciplines().items():
                shaper = f"handle 1: tbf rate {self.mbit}mbit burst 3100 limit 1"
                lines += [
                    f"on r tc qdisc add dev to-b root {shaper}",
                    f"on r tc qdisc add dev to-b parent 1:1 {words}",
                    f"head -1 /proc/stat >{case}-{name}.cpu; flows=",
                ]
                lines += [
                    f"on {host} iperf3 -Jc 10.0.2.2 -p {port} -t {self.seconds} -O 1 -i 0.1"
                    f' {flags.format(mbit=self.mbit)} >{case}-{name}.{port} & flows="$flows $!"'
                    for port, (host, flags) in enumerate(flows, 1)
                ]
                lines += [f"wait $flows; head -1 /proc/stat >>{case}-{name}.cpu"]
                lines += ["on r tc qdisc delete dev to-b root; sleep 0.3"]
        return "\n".join(lines)

    def read(self, stem, count):
        """Each flow's Mbit/s, the mean queue in ms, and how busy the guest was."""
        reports = [json.loads(Path(f"{stem}.{n}").read_text()) for n in range(1, count + 1)]
        rates = [one["end"]["sum_received"]["bits_per_second"] / MBIT for one in reports]
        rtts = [
            step["streams"][0]["rtt"]
            for one in reports
            for step in one["intervals"]
            if "rtt" in step["streams"][0] and not step["sum"]["omitted"]
        ]
        before, after = (line.split()[1:] for line in Path(f"{stem}.cpu").read_text().splitlines())
        ticks = [int(late) - int(early) for early, late in zip(before, after, strict=True)]
        return rates, mean(rtts) / 1000 - self.rtt_ms, 1 - ticks[3] / sum(ticks)

    def run(self, release):
        with tempfile.TemporaryDirectory() as work:
            guest.boot(release, Path(work), self.script(), own_clock=True)
            return {
                (case, name): self.read(f"{work}/{case}-{name}", len(flows))
                for case, flows in self.cases.items()
                for name in self.disciplines()
            }


BOTH = {"mixed": MIXED, "flood": FLOOD}
SETTINGS = [
    Setting("wide area", "AFCD", 30, 60, 5, 100, 200, 150, 15, BOTH),
    Setting("data centre", "FaLL", 60, 2, 1, 10, 1, 100, 4, BOTH | {"outcast": OUTCAST}),
]


def jain(rates):
    return sum(rates) ** 2 / len(rates) / sum(rate**2 for rate in rates)


def judge(setting, results, panels):
    print(f"\nQueues, {setting.name}: Jain's index, queue in ms, Mbit/s in all, CPU, and each flow")
    for (case, name), (rates, queue_ms, busy) in results.items():
        each = " ".join(f"{rate:.1f}" for rate in rates)
        print(
            f"  {case:8}{name:10}{jain(rates):6.3f}{queue_ms:6.1f}{sum(rates):6.1f}{busy:5.0%} ",
            each,
        )
        for title, value in (("Jain's index", jain(rates)), ("Queue (ms)", queue_ms)):
            panels.setdefault(f"{title}, {setting.name}", {}).setdefault(case, {})[name] = value
    fairness = min(jain(results[case, setting.ours][0]) for case in setting.cases)
    # CoDel loses control of a flood, so that is held to its delay without one.
    delay = max(
        results[case, setting.ours][1] / results["mixed" if case == "flood" else case, "CoDel"][1]
        for case in setting.cases
    )
    idle = all(busy < 0.85 for _, _, busy in results.values())
    text = f"{setting.ours}: index {fairness:.3f} (0.95), {delay:.2f}x CoDel's queue (1.5x)"
    return verdict(
        text + ", but the guest was busy" * (not idle), idle and fairness >= 0.95 and delay <= 1.5
    )


def queues(plots):
    release, panels = guest.prepare(guest.SERIES[0]), {}
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda setting: setting.run(release), SETTINGS))
    reached = [judge(*pair, panels) for pair in zip(SETTINGS, results, strict=True)]
    charts.bars(panels, plots / "queues.png")
    return all(reached)
