"""The plot for docs/training.md. It lives with the peers because only their environment has Matplotlib."""

import json
import sys

import matplotlib.pyplot as plt

path, series, shifts = sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3])
plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
figure, (loss, cost) = plt.subplots(
    2, figsize=(8, 5.5), sharex=True, height_ratios=(2, 1), layout="constrained"
)
styles = {"warm": ("warm start", "C1-"), "scratch": ("from scratch", "C0o"), "frozen": ("frozen", "C7-")}
for name, (label, style) in styles.items():
    for axes, key in ((loss, name), (cost, f"{name}_s")):
        if key in series:
            axes.plot(list(map(int, series[key])), list(series[key].values()), style, label=label)
for shift in shifts:
    loss.axvline(shift, color="0.6", linestyle=":", label="tastes shift" if shift == shifts[0] else None)
loss.set(ylabel="log loss / a constant's\n(lower is better)")
cost.set(ylabel="CPU seconds", xlabel="version", ylim=(0, None))
loss.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
figure.savefig(path, metadata={"Date": None} if path.endswith("svg") else None)
print("{}")
