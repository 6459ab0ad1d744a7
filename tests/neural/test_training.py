import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from uqmethods import DeepEnsemble
from uqmethods.neural import training
from uqmethods.neural.batches import Member, MemberData, Schedule
from uqmethods.neural.losses import Pinball, SquaredError
from uqmethods.neural.network import forward, initial_weights
from uqmethods.neural.training import train

CPU = torch.device("cpu")
NO_ROWS = np.empty(0, dtype=np.intp)


@pytest.fixture
def table(data):
    return np.column_stack(data).astype(np.float32)


def member(rows, validation=NO_ROWS, seed=0):
    return Member(np.asarray(rows), np.asarray(validation), np.random.default_rng(seed))


@pytest.mark.parametrize("loss", [SquaredError(), Pinball([0.1, 0.5, 0.8], CPU)], ids=type)
def test_equals_a_plain_torch_network_with_autograd_and_adamw(loss, table):
    schedule = Schedule((3, 8, 6, loss.n_outputs), 30, len(table), 0.01, 0.1)
    result = train(table, [member(range(120), seed=s) for s in (4, 5)], loss, schedule, CPU, False)

    layers = [torch.nn.Linear(3, 8), torch.nn.Linear(8, 6), torch.nn.Linear(6, loss.n_outputs)]
    plain = torch.nn.Sequential(layers[0], torch.nn.SiLU(), layers[1], torch.nn.SiLU(), layers[2])
    start = initial_weights(schedule.sizes, np.random.default_rng(5))
    for parameter, values in zip(plain.parameters(), start, strict=True):
        parameter.data = torch.tensor(values, dtype=torch.float32).view(parameter.shape)
    optimiser = torch.optim.AdamW(plain.parameters(), betas=(0.9, 0.99), weight_decay=0.1)
    rows = torch.tensor(table)
    for step in range(30):
        optimiser.param_groups[0]["lr"] = schedule.rate(step)
        optimiser.zero_grad()
        loss.terms(plain(rows[:, :-1]).T[None], rows[:, -1].view(1, 1, -1)).sum().backward()
        optimiser.step()

    for ours, theirs in zip(result, plain.parameters(), strict=True):
        assert_allclose(ours[1].ravel(), theirs.detach().ravel(), atol=2e-5)


def test_the_embeddings_gradient_is_autograds(table, rng):
    schedule = Schedule((3, 8, 1), 1, 20, 0.01, 0.0, n_frequencies=5)
    parts = zip(*(training._initial(schedule, rng) for _ in range(2)), strict=True)
    weights = [torch.tensor(np.stack(part), requires_grad=True) for part in parts]
    rows = torch.tensor(table[:40]).double().view(2, 20, 4).mT
    inputs, y, loss = rows[:, :3], rows[:, 3:], SquaredError()
    expected = torch.autograd.grad(loss.terms(training._predict(weights, inputs), y).sum(), weights)
    with torch.no_grad():
        found = [torch.empty_like(part) for part in weights]
        training._fill_gradients(weights, inputs, y, [], loss, found)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


def test_the_pinball_loss_at_known_points():
    values = Pinball([0.9], CPU).terms(torch.tensor([[[0.0, 2.0]]]), torch.ones(1, 1, 2))
    assert_allclose(values, [[0.9, 0.1]], rtol=1e-6)


def test_how_members_are_batched_changes_nothing(table, monkeypatch):
    def run():
        members = [member(range(i, 90), range(90 + i, 120), seed=i) for i in range(0, 20, 4)]
        return train(
            table, members, SquaredError(), Schedule((3, 8, 1), 50, 16, 0.01, 0), CPU, False
        )

    together = run()
    monkeypatch.setattr(training, "CPU_BATCH_BYTES", 1)
    for alone, batched in zip(run(), together, strict=True):
        assert_allclose(alone, batched, atol=1e-5)


def test_each_epoch_visits_each_of_a_members_rows():
    table = torch.arange(40.0).repeat(2, 1).T.contiguous()
    data = MemberData(table, [member(range(24)), member(range(30, 40))], 24)
    batches = data.minibatches(Schedule((1, 1), 30, 8, 0.01, 0))
    seen = torch.cat([targets[:, 0] for _, targets in batches], dim=1).numpy()
    assert (np.sort(seen[0].reshape(10, 24)) == np.arange(24)).all()
    assert set(seen[1]) == set(range(30, 40))
    assert np.ptp(np.unique(seen[1], return_counts=True)[1]) <= 8


def test_a_stopped_member_is_a_snapshot(table):
    # Its validation rows contradict its training rows, so its best moment is its first.
    flipped = np.vstack([table, table * np.float32([1, 1, 1, -1])])
    members = [member(range(120), range(120, 240)), member(range(120), range(120))]
    weights = train(
        flipped, members, SquaredError(), Schedule((3, 16, 1), 200, 32, 0.02, 0), CPU, False
    )
    inputs = torch.tensor(table[:, :-1].T).expand(2, -1, -1)
    fitted = forward([torch.tensor(w) for w in weights], inputs)[:, 0].numpy()
    errors = (fitted - table[:, -1]).std(axis=1) / table[:, -1].std()
    assert errors[0] > 0.8
    assert errors[1] < 0.4


def test_no_step_reads_a_value_back_or_copies_one_in(table):
    """Either would make a GPU wait. Their number must not grow with the steps."""

    def transfers(n_steps):
        members = [Member(np.arange(90), np.arange(90, 120), np.random.default_rng(0), 0.1)]
        with torch.profiler.profile(acc_events=True) as profile:
            train(
                table, members, SquaredError(), Schedule((3, 8, 1), n_steps, 8, 0.01, 0), CPU, False
            )
        waits = ("aten::item", "aten::nonzero", "aten::lift_fresh")
        # The CPU's Adam kernel reads its own step count; the GPU's does not.
        return sum(e.name in waits and e.cpu_parent is None for e in profile.events())

    assert 0 < transfers(10) == transfers(100)


def test_a_gpus_batch_follows_its_free_memory(monkeypatch):
    schedule, sizes = Schedule((1, 16, 16, 3), 1, 32, 0.01, 0), []
    for free in (1e9, 8e10):
        monkeypatch.setattr(training, "free_bytes", lambda _, free=free: int(free))
        sizes.append(training._members_per_batch(schedule, torch.device("cuda")))
    assert sizes[0] < 10_000 < sizes[1]


def test_divergence_is_an_error(table):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        train(
            table,
            [member(range(120))],
            SquaredError(),
            Schedule((3, 8, 1), 40, 8, 1e30, 1),
            CPU,
            False,
        )


def test_a_runaway_with_finite_weights_is_reported(data):
    model = DeepEnsemble(epochs=5, learning_rate=10, weight_decay=0, early_stopping=False)
    with pytest.warns(ConvergenceWarning, match="Lower learning_rate") as caught:
        model.set_params(random_state=0).fit(*data)
    assert caught[0].filename == __file__


def test_an_outlier_is_no_runaway(data, recwarn):
    X, y = data
    DeepEnsemble(epochs=5, batch_size=len(y), random_state=0).fit(X, np.r_[1e9, y[1:]])
    assert [caught.category.__name__ for caught in recwarn] == ["DataWarning"]
