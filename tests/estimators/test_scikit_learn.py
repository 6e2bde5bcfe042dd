"""Clones and searches."""

import inspect
import pickle

import numpy as np
import pytest
from support.estimator_cases import data, estimator

import mrflearn

pytestmark = pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")


def test_parameters_follow_one_another_as_in_a_spec():
    base = pytest.importorskip("sklearn.base")
    model = base.clone(mrflearn.Denoiser(levels=np.int64(32), infer_method="expansion"))
    assert (model.loss, model.method, model.infer_method) == ("hamming", "adaptive", "expansion")
    assert model.set_params(data_term="learned").get_params()["loss"] == "squared"
    assert mrflearn.Denoiser(**model.get_params()).get_params() == model.get_params()
    assert inspect.signature(mrflearn.Denoiser).parameters["labels"].default == 256
    assert repr(mrflearn.GraphCRF(mu=2)) == "GraphCRF(mu=2)"


@pytest.mark.parametrize("kind", ["denoise", "graph"])
def test_a_grid_search(kind):
    selection = pytest.importorskip("sklearn.model_selection")
    search = selection.GridSearchCV(estimator(kind, epochs=3), {"mu": [1e7, 0.5]}, cv=2, error_score="raise")
    assert search.fit(*data(kind, 2, 0)).best_estimator_.mu_ == search.best_params_["mu"]
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert len(set(search.cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize(("kind", "keyword"), [("segment", "scores"), ("stereo", "disparities")])
def test_a_search_with_a_third_argument_works_or_stops(kind, keyword):
    sklearn, selection = pytest.importorskip("sklearn"), pytest.importorskip("sklearn.model_selection")
    pairs, truth = data(kind, 2, 0)
    first, second = map(list, zip(*pairs, strict=True))
    y, third = (truth, second) if kind == "segment" else (second, truth)
    search = selection.GridSearchCV(estimator(kind, epochs=2), {"mu": [0.5]}, cv=2, refit=False)
    with pytest.raises(ValueError, match="Give each sample of X as a pair"):
        search.fit(first, y, **{keyword: third})
    with sklearn.config_context(enable_metadata_routing=True):
        routed = search.fit(first, y, **{keyword: third}).best_score_
    assert routed == search.fit(pairs, truth).best_score_


def test_a_clone_outside_a_search_takes_a_third_argument():
    pairs, masks = data("segment", 1, 0)
    model = pytest.importorskip("sklearn.base").clone(estimator("segment", epochs=1))
    assert model.fit([pairs[0][0]], masks, scores=[pairs[0][1]]).n_iter_ == 1


@pytest.mark.parametrize("kind", ["denoise", "graph", "segment", "stereo"])
def test_an_unfitted_estimator_reaches_a_searchs_other_processes(kind):
    model = estimator(kind)
    assert pickle.loads(pickle.dumps(model)).get_params() == model.get_params()
