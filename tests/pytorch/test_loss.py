import io
import itertools
import pickle

import numpy as np
import pytest
from support.estimator_cases import data, estimator

from mrflearn import Graph, InputError, NodeFeatures, potts, predict

torch = MaxMarginLoss = decode = None


@pytest.fixture(autouse=True, scope="module")
def pytorch():
    """Not at collection, where every worker would wait for it."""
    global torch, MaxMarginLoss, decode
    torch = pytest.importorskip("torch")
    from mrflearn.torch import MaxMarginLoss, decode

    torch.set_num_threads(1)  # The others would only spin.


def problem(seed, height, width, labels=3, batch=1):
    """Costs, edge costs of both signs, and a truth."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (batch, labels, height, width), (batch, height, width - 1), (batch, height - 1, width)
    tensors = [
        torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_() for shape in shapes
    ]
    return *tensors, torch.randint(labels, (batch, height, width), generator=generator)


def energies(costs, right, down, labellings):
    """Of labellings [K, H, W] of a batch's first image."""
    unary = costs[0].gather(0, labellings).sum((1, 2))
    across = (right * (labellings.diff(dim=2) != 0)).sum((1, 2))
    return (unary + across + (down * (labellings.diff(dim=1) != 0)).sum((1, 2))).detach()


def every_labelling(costs):
    _, labels, height, width = costs.shape
    return torch.tensor(list(itertools.product(range(labels), repeat=height * width))).reshape(
        -1, height, width
    )


def exact_hinge(costs, right, down, truth):
    """By enumeration. The truth's energy is the least of those that agree with its known part."""
    labellings = every_labelling(costs)
    energy, errors = (
        energies(costs, right, down, labellings),
        ((labellings != truth) & (truth >= 0)).sum((1, 2)),
    )
    return float(energy[errors == 0].min() - (energy - errors).min())


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (3, 2), (3, 3, 2)])
def test_the_loss_is_never_below_the_exact_hinge(shape):
    kept = MaxMarginLoss("sum")  # Its duals are those of another problem every time.
    for seed in range(12):
        tensors = problem(seed, *shape)
        losses = (
            MaxMarginLoss("sum")(*tensors),
            MaxMarginLoss("sum", passes=9)(*tensors),
            kept(*tensors, ids=[0]),
        )
        assert min(losses) >= exact_hinge(*tensors) - 1e-5


@pytest.mark.parametrize("shape", [(1, 6), (6, 1), (1, 1), (1, 4, 1), (1, 3, 9)])
def test_on_a_single_row_or_column_it_is_the_exact_hinge(shape):
    kept = MaxMarginLoss("sum")
    for seed in range(6):
        tensors = problem(seed, *shape)
        for loss in MaxMarginLoss("sum")(*tensors), kept(*tensors, ids=["a"]):
            assert loss.item() == pytest.approx(exact_hinge(*tensors), abs=1e-12)


@pytest.mark.parametrize(
    ("shape", "unknown", "weight"),
    [
        *(
            ((3, 4), unknown, weight)
            for unknown in ("hold", "drop", "latent")
            for weight in (None, [0, 1, 2.5])
        ),
        ((1, 5), "hold", None),
        ((5, 1), "latent", [0, 1, 2.5]),
    ],
)
def test_the_gradient_agrees_with_finite_differences(shape, unknown, weight):
    *tensors, truth = problem(1, *shape, batch=2)
    truth[0, 0, 0] = -1
    loss = MaxMarginLoss("none", unknown=unknown, weight=weight)
    assert torch.autograd.gradcheck(lambda *tensors: loss(*tensors, truth), tensors, fast_mode=True)


def test_so_it_does_at_kept_duals_which_evaluation_mode_leaves_alone():
    *tensors, truth = problem(2, 3, 4)
    loss = MaxMarginLoss()
    loss(*problem(3, 3, 4), ids=[7])
    before = loss.duals[7].clone()
    loss.eval()
    assert torch.autograd.gradcheck(lambda *t: loss(*t, truth, ids=[7]), tensors, eps=1e-3, atol=1e-3)
    assert before.any() and torch.equal(loss.duals[7], before)


def test_kept_duals_tighten_the_bound_to_the_exact_hinge():
    costs, right, down, truth = problem(4, 3, 3, labels=2)
    tensors = costs, 2 * right.abs(), 2 * down.abs(), truth  # Submodular, so that the relaxation is tight.
    loss = MaxMarginLoss()
    values = [loss(*tensors, ids=torch.tensor([5])).item() for _ in range(40)]
    assert list(loss.duals) == [5]
    assert np.diff(values).max() < 1e-5
    assert values[-1] == pytest.approx(exact_hinge(*tensors), abs=1e-3)
    assert loss(*tensors) > values[-1] + 0.1


def test_duals_survive_a_checkpoint_and_a_pickle():
    tensors, loss, file = problem(5, 5, 6, batch=2), MaxMarginLoss(), io.BytesIO()
    first = loss(*tensors, ids=["a", "b"])
    torch.save(loss.state_dict(), file)
    restored, copied = MaxMarginLoss(), pickle.loads(pickle.dumps(loss))
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    second = [each(*tensors, ids=["a", "b"]) for each in (loss, restored, copied)]
    assert second[0] == second[1] == second[2] < first


@pytest.mark.parametrize(("value", "options"), [(-1, {}), (-100, {}), (255, {"ignore_index": 255})])
def test_ignored_pixels_are_as_if_cut_off(value, options):
    costs, right, down, truth = problem(6, 3, 4)
    truth[:, :, 3] = value
    whole = MaxMarginLoss(unknown="drop", **options)(costs, right, down, truth)
    cut = MaxMarginLoss()(costs[..., :3], right[..., :2], down[..., :3], truth[..., :3])
    assert whole.item() == pytest.approx(cut.item())
    for ours, theirs in zip(
        *(torch.autograd.grad(loss, (costs, right, down)) for loss in (whole, cut)), strict=True
    ):
        assert torch.equal(ours, theirs)


def test_latent_pixels_take_their_best_labels():
    for seed in range(6):
        *tensors, truth = problem(seed, 1, 6)
        truth[0, 0, 2:4] = -1
        loss = MaxMarginLoss(unknown="latent")(*tensors, truth)
        assert loss.item() == pytest.approx(exact_hinge(*tensors, truth))


def test_a_loaders_masks_of_floats_with_a_channel():
    *tensors, truth = problem(0, 3, 4, batch=2)
    assert MaxMarginLoss()(*tensors, truth[:, None].float()) == MaxMarginLoss()(*tensors, truth)


def test_a_few_known_pixels_train_their_costs_as_cross_entropy_does():
    costs, right, down, truth = problem(0, 20, 20)
    truth[0, 1:], truth[0, :, 4:] = -100, -100
    ours = MaxMarginLoss("pixel_mean", weight=[1, 2, 3])(costs, right, down, truth)
    theirs = torch.nn.functional.cross_entropy(-costs, truth, torch.tensor([1.0, 2, 3]).double())
    ours, theirs = (torch.autograd.grad(loss, costs)[0] for loss in (ours, theirs))
    assert torch.allclose(ours, theirs, atol=0.01) and not ours[0, :, 1:].any()


def test_edges_that_scribbles_do_not_show_are_held():
    """Every known edge is uncut, so the hinge alone asks for dearer cuts whatever they cost."""
    costs, truth = torch.zeros(1, 2, 8, 8), torch.full((1, 8, 8), -1)
    truth[0, 1], truth[0, 6] = 0, 1
    for level, sign in ((0.0, -1), (3.0, 1)):
        edge = torch.tensor(level, requires_grad=True)
        MaxMarginLoss()(costs, edge.expand(1, 8, 7), edge.expand(1, 7, 8), truth).backward()
        assert edge.grad.sign() == sign


@pytest.mark.parametrize("guide", ["image", "bytes", "edges"])
def test_scribbles_spread_to_the_outlines_of_the_image(guide):
    truth = torch.zeros(1, 12, 14, dtype=torch.long)
    truth[0, 2:10, 3:5] = truth[0, 8:10, 3:12] = 2  # An L, whose foot is nearer to the other scribble.
    scribbles = torch.full_like(truth, -1)
    scribbles[0, 11, 8:], scribbles[0, 2:4, 3] = 0, 2
    image = truth[:, None] + 0.1 * torch.rand(1, 3, 12, 14, generator=torch.Generator().manual_seed(0))
    guides = {
        "image": {"image": image},
        "bytes": {"image": (100 * image[:, :1]).byte()},
        "edges": {"edges": [7.0 * (truth.diff(dim=axis) == 0) for axis in (2, 1)]},
    }
    costs, right, down, _ = problem(0, 12, 14)
    loss = MaxMarginLoss("pixel_mean")
    assert loss(costs, right, down, scribbles, **guides[guide]) == loss(costs, right, down, truth)


def test_filling_takes_blank_images_and_respects_forbidden_labels():
    costs, right, down, truth = problem(1, 3, 4, batch=2)
    truth[:] = -1
    truth[0, 0, 0], truth[0, 2, 3] = 0, 1
    costs = costs.detach()
    costs[0, :2, 1, 1] = costs[0, 0, 0, 1] = torch.inf
    losses = MaxMarginLoss("none")(costs, right, down, truth, image=torch.zeros(2, 1, 3, 4))
    assert 0 < losses[0] < torch.inf and losses[1] == 0


def test_class_weights_scale_each_class_and_move_the_optimum():
    *tensors, truth = problem(3, 3, 4)
    for reduction, factor in {"sum": 3, "pixel_mean": 1}.items():
        weighted = MaxMarginLoss(reduction, weight=[3, 3, 3])(*tensors, truth)
        assert weighted.item() == pytest.approx(factor * MaxMarginLoss(reduction)(*tensors, truth).item())
    # A quarter of the pixels are of class 1, and nothing tells them apart.
    truth = torch.tensor([0, 0, 0, 1]).expand(1, 3, 4)
    for weight, favoured in (([1, 1], 0), ([1, 5], 1)):
        costs = torch.zeros(2, 1, 1, requires_grad=True)
        MaxMarginLoss(weight=weight)(
            costs.expand(1, 2, 3, 4), 0 * tensors[1], 0 * tensors[2], truth
        ).backward()
        assert costs.grad.argmax() == favoured
    with pytest.raises(InputError, match=r"weight must be \[L\].*\[3\], not \[2\]"):
        MaxMarginLoss(weight=[1, 2])(*tensors, truth)


@pytest.mark.parametrize(
    ("spoiled", "value"), [(0, np.nan), (0, np.inf), (0, -np.inf), (1, np.inf), (2, 1e30)]
)
def test_overflowed_costs_make_a_scaler_skip_the_step(spoiled, value):
    *tensors, truth = problem(0, 3, 4, batch=2)
    offset, loss = torch.zeros((), requires_grad=True), MaxMarginLoss("none")
    tensors[spoiled] = tensors[spoiled].index_fill(0, torch.tensor([1]), value) + offset
    optimizer, scaler = torch.optim.SGD([offset], 1), torch.amp.GradScaler("cpu", init_scale=4)
    losses = loss(*tensors, truth, ids=["sound", "spoiled"])
    scaler.scale(losses.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert losses.isfinite().tolist() == [True, False] and list(loss.duals) == ["sound"]
    assert offset == 0 and scaler.get_scale() == 2
    with pytest.raises(InputError, match="must be finite"):
        decode(*tensors)


def test_a_truth_that_is_forbidden_has_no_finite_loss():
    costs, right, down, truth = problem(0, 3, 4)
    assert not MaxMarginLoss()(costs.scatter(1, truth[:, None], torch.inf), right, down, truth).isfinite()


def test_compiling_changes_nothing():
    *tensors, truth = problem(0, 3, 4)
    loss = MaxMarginLoss()

    def step(costs, right, down):
        return 2 * loss(costs.tanh(), right, down, truth)

    plain, compiled = step(*tensors), torch.compile(step, backend="eager")(*tensors)
    assert compiled == plain
    assert all(map(torch.equal, *(torch.autograd.grad(value, tensors) for value in (plain, compiled))))
    assert torch.compile(loss, backend="eager")(*tensors, truth, [0]) == MaxMarginLoss()(*tensors, truth, [0])
    assert torch.compile(loss.forward, backend="eager")(*tensors, truth) == loss(*tensors, truth)
    assert torch.equal(torch.compile(decode, backend="eager")(*tensors), decode(*tensors))


def test_reductions():
    *tensors, truth = problem(7, 3, 4, batch=3)
    truth[1], truth[2, 0] = -1, -1
    each = MaxMarginLoss("none")(*tensors, truth)
    assert each[1] == 0
    assert each[0] == MaxMarginLoss()(*(tensor[:1] for tensor in (*tensors, truth)))
    changed = MaxMarginLoss()
    for reduction, count in {"sum": 1, "mean": 3, "pixel_mean": 20}.items():
        changed.reduction = reduction
        assert MaxMarginLoss(reduction)(*tensors, truth) == changed(*tensors, truth) == each.sum() / count
    assert MaxMarginLoss("pixel_mean")(*tensors, torch.full_like(truth, -1)) == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_any_float_dtype(dtype):
    (*tensors, truth), dtype = problem(8, 3, 4), getattr(torch, dtype)
    narrow = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    wide = [tensor.detach().double().requires_grad_() for tensor in narrow]
    losses = MaxMarginLoss()(*narrow, truth.to(torch.uint8)), MaxMarginLoss()(*wide, truth)
    sum(losses).backward()
    assert losses[0].dtype == torch.float32 and losses[0].item() == pytest.approx(losses[1].item())
    assert all(
        a.grad.dtype == dtype and torch.equal(a.grad.double(), b.grad)
        for a, b in zip(narrow, wide, strict=True)
    )


def test_offsets_change_nothing_and_inf_forbids():
    costs, right, down, truth = problem(9, 3, 4)
    truth = truth.clamp(max=1)
    expected = MaxMarginLoss(passes=2)(costs[:, :2], right, down, truth).item()
    changed = costs + torch.tensor([1e8, 1e8, torch.inf])[:, None, None]
    assert MaxMarginLoss(passes=2)(changed, right, down, truth).item() == pytest.approx(expected, abs=1e-4)
    assert torch.equal(decode(changed, right, down), decode(costs[:, :2], right, down))


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1), (2, 3), (3, 3, 2)])
def test_decode_finds_the_least_energy(shape):
    for seed in range(6):
        *tensors, truth = problem(seed, *shape)
        labels = decode(*tensors)
        assert labels.shape == truth.shape and labels.dtype == torch.int64
        least = energies(*tensors, every_labelling(tensors[0])).min()
        assert energies(*tensors, labels).item() == pytest.approx(least.item())


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("costs", lambda t: t[0], r"costs must be \[B, L, H, W\].* not \[3, 3, 4\]"),
        ("costs", lambda t: t.long(), "costs must be a tensor of floats, not torch.int64"),
        ("right", lambda t: t[:, :2], r"right must be \[B, H, W-1\].*\[1, 3, 3\], not \[1, 2, 3\]"),
        ("down", lambda t: t.tolist(), "down must be a tensor of floats, not list"),
        ("truth", lambda t: t / 255, "truth must hold whole numbers.*ToTensor"),
        ("truth", lambda t: t[0], r"truth must be \[B, H, W\].*not \[3, 4\]"),
        ("image", lambda _: torch.zeros(1, 3, 6, 8), r"image must be .* \[1, 3, 3, 4\], not \[1, 3, 6, 8\]"),
        ("image", lambda _: torch.full((1, 1, 3, 4), torch.nan), "image must be finite"),
        ("edges", lambda _: torch.zeros(1, 3, 3), "edges must be a pair"),
        ("edges", lambda _: (torch.ones(1, 3, 3), -torch.ones(1, 2, 4)), "edges must be .* at least 0"),
        ("truth", lambda t: t * 0 + 255, "from 0 to 2.*not 255.*ignore_index=255"),
        ("ids", lambda _: [1, 2], r"ids must be 1 numbers or names.*not \[1, 2\]"),
        ("ids", lambda _: ["small"], r"'small' had costs of \[3, 2, 2\] and now has \[3, 3, 4\]"),
    ],
)
def test_a_mistake_is_named(name, spoil, message):
    arguments = dict(zip(["costs", "right", "down", "truth", "ids"], [*problem(0, 3, 4), None], strict=True))
    loss = MaxMarginLoss()
    loss(*problem(0, 2, 2), ids=["small"])
    with pytest.raises(InputError, match=message):
        loss(**{**arguments, name: spoil(arguments.get(name))})


def test_a_wrong_option_is_named():
    with pytest.raises(InputError, match=r"reduction: 'total' is not valid.*mean"):
        MaxMarginLoss("total")
    with pytest.raises(InputError, match="Did you mean 'iterations'"):
        decode(*problem(0, 2, 2)[:3], iteration=3)


@pytest.mark.filterwarnings("ignore::mrflearn.ResultWarning")
def test_the_estimators_take_tensors_as_arrays():
    noisy, clean = map(np.stack, data("denoise", 2, 0))
    model = estimator("denoise").fit(torch.tensor(noisy), torch.tensor(clean))
    assert np.array_equal(
        model.predict(torch.tensor(noisy)), estimator("denoise").fit(noisy, clean).predict(noisy)
    )


def test_a_graph_takes_tensors_as_arrays():
    def answer(costs, edges, strengths, features, w):
        graph = Graph(costs, [potts(edges, [0], features=strengths)], [NodeFeatures(features, 1)])
        labels, energy, _ = predict(graph, w)
        return labels.tolist(), energy, graph.energy(torch.tensor([1, 0, 1]), w)

    costs, edges = [[0.5, 1], [2, 0.25], [1, 1]], [[0, 1], [1, 2]]
    others = [[0.5], [2.0]], [[1.0], [0], [-1]], [0.5, 1, -2]
    tensors = (torch.tensor(array, requires_grad=True) for array in others)
    halves = torch.tensor(costs, dtype=torch.bfloat16)
    assert answer(halves, torch.tensor(edges), *tensors) == answer(costs, edges, *others)


def test_the_example_learns_from_scribbles(example):
    result = example("train_network")
    assert result["after"] > result["before"] + 0.05
