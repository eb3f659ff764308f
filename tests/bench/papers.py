"""The papers' experiments. Each prints a table, draws it, and says if it passed."""

import math
import re
from collections import defaultdict
from statistics import mean

from harness.programs import BUILD, environment, run, tool
from testbed import MBIT

from . import charts
from .measure import verdict
from .trials import Trial, run_all

CONTROLS = ["cubic", "bbr"]
MB = 1e6

# Hacker, Noble and Athey, section 6. They do not give the two paths' rates.
ONE_PATH = [{"rate": 500 * MBIT, "rtt_ms": 167, "loss": 0.0097, "mtu": 9000}]
TWO_PATHS = [
    {"rate": 100 * MBIT, "rtt_ms": 20.5, "loss": 0.00001},
    {"rate": 100 * MBIT, "rtt_ms": 120.5, "loss": 0.0001},
]
BLOCK_POLICIES = ["urr", "wrr", "auto"]
MEASURES = {
    "Throughput (Mbit/s)": lambda result: result.throughput * 8 / MBIT,
    "Mean reorder memory (MB)": lambda result: result.mean_memory / MB,
    "Peak reorder memory (MB)": lambda result: result.peak_memory / MB,
    "Goodput's variation": lambda result: result.goodput_variation,
}

# Iwashima, section 7.1.7.
WEIGHTS = tuple(round(100_000 * 0.8**i) for i in range(15))
CHANNEL_POLICIES = ["stripe", "pin"]


def compare_policies(title, cases, picture):
    """cases maps a name to its results. Returns the means, by measure, case and policy."""
    means = {
        label: {
            case: {
                policy: mean(measure(one) for one in results if one.trial.policy == policy)
                for policy in BLOCK_POLICIES
            }
            for case, results in cases.items()
        }
        for label, measure in MEASURES.items()
    }
    print(f"\n{title}\n  {'':24}" + "".join(f"{label:>27}" for label in MEASURES))
    for case in cases:
        for policy in BLOCK_POLICIES:
            figures = "".join(f"{means[label][case][policy]:27.2f}" for label in MEASURES)
            print(f"  {case:19}{policy:5}{figures}")
    charts.bars(means, picture)
    return list(means.values())


def keeps_throughput(throughputs):
    ratios = {case: of["auto"] / max(of["urr"], of["wrr"]) for case, of in throughputs.items()}
    reached = [
        verdict(f"{case}: auto has {ratio:.3f} of the better throughput (0.95)", ratio >= 0.95)
        for case, ratio in ratios.items()
    ]
    return all(reached)


def repeated(control, links, streams, seconds, seeds):
    """The policies take turns, and meet the same losses."""
    return [
        Trial(policy, control, links, streams, seconds, seed=seed)
        for seed in range(seeds)
        for policy in BLOCK_POLICIES
    ]


def one_path(plots):
    # Loss keeps CUBIC slow and erratic, so it needs more trials, and can have several at once.
    plans = {"cubic": (60, 4, 12), "bbr": (15, 2, 1)}
    cases = {
        f"{control}, {streams} streams": run_all(
            repeated(control, ONE_PATH, streams, seconds, seeds), at_once
        )
        for control, (seconds, seeds, at_once) in plans.items()
        for streams in (5, 10)
    }
    title = "One path: 500 Mbit/s, 167 ms, 0.97% loss"
    return keeps_throughput(compare_policies(title, cases, plots / "one-path.png")[0])


def two_unequal_paths(plots):
    cases = {control: run_all(repeated(control, TWO_PATHS, 4, 25, 2), 2) for control in CONTROLS}
    title = "Two paths: 100 Mbit/s each, 20.5 and 120.5 ms, 4 streams each"
    throughputs, memory, *_ = compare_policies(title, cases, plots / "two-paths.png")
    reached = [keeps_throughput(throughputs)]
    for case, of in memory.items():
        ratio = of["auto"] / of["wrr"]
        text = f"{case}: auto needs {ratio:.2f} of WRR's mean reorder memory (0.5)"
        reached.append(verdict(text, ratio <= 0.5))
    return all(reached)


def weighted(policy, control, seconds, streams=5, loss=0.0):
    """The queue holds one round trip, as a router's would."""
    link = {"rate": 10 * MBIT, "rtt_ms": 50, "buffer": 62_500, "loss": loss, "offloads": False}
    return Trial(policy, control, [link], streams, seconds, WEIGHTS, cross_flows=2)


def predicted_shares(policy, streams):
    if policy == "stripe":
        return [weight / sum(WEIGHTS) for weight in WEIGHTS]
    loads, homes = [0] * streams, []
    for weight in WEIGHTS:
        homes.append(loads.index(min(loads)))
        loads[homes[-1]] += weight
    return [weight / loads[home] / streams for weight, home in zip(WEIGHTS, homes, strict=True)]


def channel_shares(plots):
    trials = [weighted(policy, control, 120) for control in CONTROLS for policy in CHANNEL_POLICIES]
    panels, reached = defaultdict(dict), []
    print("\n15 channels with weights falling by 0.8, on 5 streams beside 2 other flows")
    for result in run_all(trials, len(trials)):
        policy, control = result.trial.policy, result.trial.congestion
        shares = [delivered / sum(result.delivered) for delivered in result.delivered]
        predicted = predicted_shares(policy, result.trial.streams)
        errors = [abs(share / due - 1) for share, due in zip(shares, predicted, strict=True)]
        rms, limit = (
            math.sqrt(mean(error**2 for error in errors)),
            0.02 if policy == "stripe" else 0.1,
        )
        text = (
            f"{policy} under {control}: the worst channel is {max(errors):.1%} from its prediction"
            f" ({limit:.0%}), RMS {rms:.1%}; reorder memory peaks at {result.peak_memory} bytes"
        )
        unordered = policy == "pin" and result.peak_memory > 0
        reached.append(verdict(text, max(errors) <= limit and not unordered))
        for name, values in (("predicted", predicted), (control, shares)):
            points = {number: 100 * value for number, value in enumerate(values, 1)}
            panels[policy, "Channel", "Share (%)"][name] = points
    charts.lines(panels, plots / "shares.png")
    return all(reached)


def channel_delay(plots):
    sweeps = {
        "Streams": {streams: {"streams": streams} for streams in (1, 2, 5, 10, 20, 30)},
        "Loss (%)": {percent: {"loss": percent / 100} for percent in (0, 0.4, 1.5, 3, 5)},
    }
    points = [
        (axis, x, weighted(policy, control, 40, **setting))
        for axis, settings in sweeps.items()
        for x, setting in settings.items()
        for control in CONTROLS
        for policy in CHANNEL_POLICIES
    ]
    results = run_all([trial for _, _, trial in points], 11)
    panels = defaultdict(lambda: defaultdict(dict))
    print("\nMilliseconds from a byte's scheduling to its delivery: in TCP, and being reordered")
    for (axis, x, trial), result in zip(points, results, strict=True):
        tcp_ms, reorder_ms = result.tcp_delay * 1e3, result.reorder_delay * 1e3
        print(
            f"  {axis:9}{x:4} {trial.congestion:6}{trial.policy:7}{tcp_ms:6.0f}{reorder_ms:6.0f}"
            f"{result.throughput * 8 / MBIT:8.1f} Mbit/s"
        )
        panel = panels[trial.congestion, axis, "Delay (ms)"]
        panel[trial.policy][x] = tcp_ms + reorder_ms
        if trial.policy == "stripe":
            panel["stripe, in TCP alone"][x] = tcp_ms
    charts.lines(panels, plots / "delay.png")
    return True


def decision_cost(policy, channels):
    """Nanoseconds, and instructions, which neither the cache nor a busy machine changes."""
    command = [BUILD / "tests/decisions", policy, channels]
    count, nanoseconds = map(int, run(*command, env=environment()).stdout.split())
    counter = [
        tool("valgrind"),
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=/dev/null",
    ]
    report = run(*counter, *command, env=environment()).errors
    return nanoseconds, int(re.search(r"I\s+refs:\s+([\d,]+)", report)[1].replace(",", "")) // count


def decisions(_):
    counts, reached = (10, 1000, 100_000), []
    allowed = math.log(counts[-1]) / math.log(counts[-2])
    print("\nOne decision among 10, 1,000 and 100,000 channels")
    for policy in BLOCK_POLICIES + CHANNEL_POLICIES:
        nanoseconds, instructions = zip(*(decision_cost(policy, n) for n in counts), strict=True)
        growth = instructions[-1] / instructions[-2]
        text = (
            f"{policy:7}{nanoseconds} ns, {instructions} instructions;"
            f" the last step is {growth:.2f}x, and the logarithm's {allowed:.2f}x"
        )
        reached.append(verdict(text, growth <= allowed))
    return all(reached)


PAPERS = [one_path, two_unequal_paths, channel_shares, channel_delay, decisions]
