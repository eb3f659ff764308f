"""Draws the experiments' results."""

import math

from matplotlib.figure import Figure


def grid_of(count):
    figure = Figure(figsize=(9, 3 * math.ceil(count / 2)), dpi=80, layout="constrained")
    return figure, figure.subplots(math.ceil(count / 2), 2, squeeze=False).flat


def bars(panels, picture):
    """panels[label][case][series] is a bar's height."""
    figure, axes = grid_of(len(panels))
    for axis, (label, cases) in zip(axes, panels.items(), strict=True):
        names = list(next(iter(cases.values())))
        width = 0.81 / len(names)
        for number, name in enumerate(names):
            places = [at + (number - (len(names) - 1) / 2) * width for at in range(len(cases))]
            drawn = axis.bar(places, [of[name] for of in cases.values()], width, label=name)
            axis.bar_label(drawn, fmt="%.3g", fontsize=7, rotation=90 * (len(names) > 3))
        axis.set_xticks(range(len(cases)), [case.replace(", ", "\n") for case in cases])
        axis.set_title(label)
        axis.margins(y=0.15)
    axes[1].legend()
    figure.savefig(picture)


def lines(panels, picture):
    """panels[title, x label, y label][series][x] is a point's height."""
    figure, axes = grid_of(len(panels))
    for axis, ((title, across, up), series) in zip(axes, panels.items(), strict=True):
        for name, points in series.items():
            axis.plot(list(points), list(points.values()), marker=".", label=name)
        axis.set(title=title, xlabel=across, ylabel=up, ylim=(0, None))
        axis.grid(alpha=0.3)
        axis.legend()
    figure.savefig(picture)


def spread(rows, label, picture):
    """rows[name] is a list of ratios, which are drawn as dots on one line."""
    figure = Figure(figsize=(9, 1 + 0.27 * len(rows)), dpi=80, layout="constrained")
    axis = figure.subplots()
    for name, ratios in rows.items():
        axis.plot(ratios, [name] * len(ratios), "o", color="tab:blue", alpha=0.5)
    axis.axvline(1, color="black", linewidth=1)
    axis.set(xlabel=label, xscale="log")
    axis.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], map(str, ticks))
    axis.minorticks_off()
    axis.grid(alpha=0.3)
    figure.savefig(picture)
