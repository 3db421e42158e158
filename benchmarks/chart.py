"""Turn time and bytes stored against thread length."""

import matplotlib
from matplotlib import pyplot

LABELS = {
    "ours": "langgraph-tigris",
    "tigris-0.1": "langgraph-checkpoint-tigris 0.1.0",
    "objectstorage": "langgraph-checkpoint-objectstorage 0.1.15",
    "postgres": "PostgresSaver",
}


def draw(scorecard, path):
    matplotlib.use("agg")
    figure, (times, sizes) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for (name, card), marker in zip(scorecard.items(), "osx^", strict=True):
        points = {int(work.split()[1]): figures for work, figures in card.items() if work.startswith("turn ")}
        style = {"marker": marker, "linewidth": 3 if name == "ours" else 1.5}
        times.plot(list(points), [each["ms"] for each in points.values()], label=LABELS[name], **style)
        sizes.plot(list(points), [each["kB stored"] / 1000 for each in points.values()], **style)
    times.set(title="A turn, at 20 ms a round trip", xlabel="turns in the thread", ylabel="ms", ylim=0)
    sizes.set(title="The thread, stored", xlabel="turns in the thread", ylabel="MB (log scale)", yscale="log")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)
