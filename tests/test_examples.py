"""The programs in examples/. That which needs PyTorch is run with its tests."""

import numpy as np


def test_graph_crf(example):
    result = example("graph_crf")
    assert result["after"] > result["before"] + 0.2


def test_refine_scores(example):
    result = example("refine_scores")
    assert result["after"] > result["before"] + 0.02


def test_stereo(example):
    result = example("stereo")
    assert result["wrong"] < 10
    assert 2 < np.nanmedian(result["metres"]) < 4
