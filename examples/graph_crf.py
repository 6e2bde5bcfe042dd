"""Label the nodes of graphs. Points in the plane have noisy features, and near points tend to agree."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection
from scipy.spatial import KDTree

import mrflearn

rng = np.random.default_rng(0)
names = np.array(["field", "forest", "lake"])


def landscape():
    """Points, their graph as (features [N, F], edges [E, 2], edge features [E, G]), and their labels."""
    points, centres = rng.random((400, 2)), rng.random((6, 2))
    kinds = KDTree(centres).query(points)[1] % 3
    features = np.eye(3)[kinds] + rng.normal(0, 0.8, (400, 3))
    edges = KDTree(points).query_pairs(0.07, output_type="ndarray")
    lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1) / 0.07
    return points, (features, edges, np.column_stack([np.ones(len(edges)), lengths])), names[kinds]


points, X, y = zip(*(landscape() for _ in range(8)), strict=True)
model = mrflearn.GraphCRF(mu=1).fit(X[:5], y[:5])

before = np.mean([names[graph[0].argmax(axis=1)] == truth for graph, truth in zip(X[5:], y[5:], strict=True)])
after = model.score(X[5:], y[5:])
print(f"accuracy {before:.3f} from the features alone, {after:.3f} with the edges")

features, edges, _ = X[5]
panels = {
    "features alone": names[features.argmax(axis=1)],
    "GraphCRF": model.predict(X[5:])[0],
    "truth": y[5],
}
figure, axes = plt.subplots(1, 3, figsize=(8, 2.9), layout="constrained")
for axis, (title, labels) in zip(axes, panels.items(), strict=True):
    axis.add_collection(LineCollection(points[5][edges], color="0.85", linewidth=0.5, zorder=0))
    colours = np.array(["#e6ab02", "#1b7837", "#2166ac"])[np.searchsorted(names, labels)]
    axis.scatter(*points[5].T, c=colours, s=12)
    axis.set(title=title, aspect="equal")
    axis.axis("off")
figure.savefig("graph_crf.png")
