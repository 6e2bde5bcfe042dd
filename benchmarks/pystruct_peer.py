"""pystruct's block-coordinate Frank-Wolfe on a graph file, for peers.py. It runs on Python 3.6.

Writes the best objective in mrflearn's units, the training time until then, and the time that was spent on
everything after it or on computing objectives.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path

import numpy as np
from pystruct.learners import FrankWolfeSSVM
from pystruct.models import ChainCRF, GraphCRF
from pystruct.utils import objective_primal


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("result", type=Path)
    parser.add_argument("graphs")
    parser.add_argument("--mu", type=float)
    parser.add_argument("--grid", action="store_true", help="symmetric tables and AD3, not directed chains")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--target", type=float, default=0)
    chosen = parser.parse_args()

    file = dict(np.load(chosen.graphs))
    inputs, truths = [], []
    for sample in np.unique(file["sample"]):
        nodes = np.flatnonzero(file["sample"] == sample)
        features = file["unary_features"][nodes].astype(float)
        edges = file["edges"][file["sample"][file["edges"][:, 0]] == sample] - nodes[0]
        inputs.append((features, edges.astype(int)) if chosen.grid else features)
        truths.append(file["labels"][nodes].astype(int))
    model = GraphCRF(inference_method="ad3") if chosen.grid else ChainCRF()
    best, start, scoring = {"objective": np.inf}, time.perf_counter(), 0.0

    def after_pass(learner: FrankWolfeSSVM, iteration: object) -> None:
        nonlocal scoring
        now = time.perf_counter()
        seconds = now - start - scoring
        # pystruct minimises ½‖w‖² + C·Σ hinge, with C = 1/μ.
        objective = chosen.mu * objective_primal(
            model, learner.w, inputs, truths, learner.C, variant="n_slack"
        )
        scoring += time.perf_counter() - now
        if objective < best["objective"]:
            best.update(objective=objective, seconds=seconds)
        if seconds > chosen.seconds or objective <= chosen.target:
            raise StopIteration

    learner = FrankWolfeSSVM(model, C=1 / chosen.mu, max_iter=10**6, logger=after_pass, random_state=0)
    learner._calc_dual_gap = lambda *_: (0, np.inf, 0)  # Spares it a pass that is no part of learning.
    with contextlib.suppress(StopIteration):
        learner.fit(inputs, truths)
    chosen.result.write_text(json.dumps(dict(best, scoring=time.perf_counter() - start - best["seconds"])))


if __name__ == "__main__":
    main()
