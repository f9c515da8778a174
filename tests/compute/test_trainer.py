"""Each engine against Eq. 2, Eq. 6 and the optimisers, written out in float64."""

import copy

import numpy as np
import pytest
import torch

from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.kernels.threads import Team
from graphshoal.compute.s3gc import equations, fused_encoder
from graphshoal.compute.s3gc.batches import batches
from graphshoal.compute.s3gc.engines import DeviceEngine, HostEngine
from graphshoal.compute.s3gc.fused import FusedEngine
from graphshoal.compute.s3gc.rows import Tables
from graphshoal.compute.s3gc.step import Step
from graphshoal.compute.s3gc.weights import first_weights
from graphshoal.settings.s3gc import Train

NODES, BATCH, LENGTH = 150, 32, 4
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def problem(features, identity, steps):
    random = np.random.default_rng(0)
    rows = [random.normal(size=(NODES, width)).astype(np.float16) / 4 for width in (2 * features, identity)]
    rows[0][:] = torch.tensor(rows[0]).bfloat16().float()  # exact on a GPU too, or PReLU's side could differ
    tables = Tables(*rows, np.ones(NODES * bool(identity), np.float32))
    weights = first_weights(features, 32, (1.0, 2.0), random) if features else {}
    weights = {name: torch.tensor(values).bfloat16().float().numpy() for name, values in weights.items()}
    return tables, weights, random.integers(NODES, size=(steps * BATCH, LENGTH), dtype=np.int32)


def literal_loss(settings, weights, inputs, identity, walks):
    rows = identity if identity.shape[1] else 0
    for side, part in enumerate(inputs.chunk(2, dim=1) if weights else ()):
        product = weights["gains"][side] * part @ weights["theta"][side]
        rows = rows + torch.where(product >= 0, product, weights["slopes"][side] * product)
    rows = rows / rows.norm(dim=1, keepdim=True)
    similar, loss = rows @ rows.T, 0
    for index, walk in enumerate(walks.tolist()):
        if settings.loss == "paper":
            others = [walks[(index + shift) % len(walks), 0] for shift in range(1, LENGTH)]
            positive = similar[walk[0], walk].exp().sum()
            negative = sum(similar[walk[0], other].exp() for other in others if other not in walk)
            loss = loss - positive / (positive + negative)
        else:
            first = index - index % settings.group_walks
            others = [int(walks[other, 0]) for other in range(first, first + settings.group_walks) if other != index]
            loss = (
                loss - (similar[walk[0], walk[1:] + others] / settings.temperature).log_softmax(0)[: LENGTH - 1].mean()
            )
    return loss


def exact(arrays):
    return {name: torch.tensor(values, dtype=torch.float64, requires_grad=True) for name, values in arrays.items()}


def reference(settings, tables, weights, walks, staleness):
    weights, rows = exact(weights), exact(vars(tables))
    adam = torch.optim.Adam([weights["theta"], weights["slopes"]], settings.encoder_rate) if weights else None
    seen, losses = [rows["identity"].detach()], []
    for step, batch in enumerate(walks.reshape(-1, BATCH, LENGTH)):
        identity = seen[max(step - staleness, 0)].clone().requires_grad_()
        loss = literal_loss(settings, weights, rows["inputs"], identity, batch)
        loss.backward()
        losses.append(loss.item() / BATCH)
        if adam:
            adam.step()
            adam.zero_grad()
        move = 0
        if identity.shape[1]:
            rows["accumulator"] = rows["accumulator"].detach() + identity.grad.square().sum(1)
            move = settings.identity_rate * identity.grad / rows["accumulator"].sqrt()[:, None]
        seen.append(seen[-1] - move)
    return losses, seen[-1].numpy(), weights


def error(found, expected):
    return np.linalg.norm(np.float64(found) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("loss", ["log", "paper"])
def test_loss_and_gradients(loss, device):
    settings, (tables, weights, walks) = Train(loss=loss, group_walks=16, dropout=0), problem(16, 32, 1)
    arguments = [torch.tensor(values, device=device) for values in (tables.inputs, tables.identity, walks)]
    found, gradients = Step(weights, settings, 0, torch.device(device)).gradients(*arguments)
    leaves = exact(weights | vars(tables))
    expected = literal_loss(settings, leaves, leaves["inputs"], leaves["identity"], walks)
    expected.backward()
    tolerance = 1e-5 if device == "cpu" else 2e-2
    assert found.item() == pytest.approx(expected.item(), rel=tolerance / 10)
    assert set(gradients) == {"theta", "slopes", "identity"}
    for name, gradient in gradients.items():
        assert error(gradient.cpu().numpy(), leaves[name].grad.numpy()) < tolerance


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("features", "identity"), [(16, 32), (16, 0), (0, 32)], ids=["full", "without I", "I alone"])
@pytest.mark.parametrize(("placement", "depth"), [("host", 0), ("host", 2), ("device", 2)])
def test_training_follows_the_reference_with_its_stated_staleness(placement, depth, features, identity, device):
    settings, (tables, weights, walks) = Train(group_walks=16, dropout=0), problem(features, identity, 6)
    before = copy.deepcopy(tables)
    losses, moved, trained = reference(settings, tables, weights, walks, depth if placement == "host" else 0)
    with Team(2) as team:
        shapes = Step(weights, settings, 0, torch.device(device)), tables, (BATCH, LENGTH), BATCH * LENGTH, depth
        engine = (HostEngine if placement == "host" else DeviceEngine)(*shapes, team)
        np.testing.assert_allclose(list(engine.train(tables, walks)), losses, rtol=2e-3)
    found = engine.flush(tables)
    if identity:
        assert error(tables.identity - np.float64(before.identity), moved - before.identity) < 0.02
    if features:
        assert error(found["theta"], trained["theta"].detach().numpy()) < 0.03


def test_the_fused_kernel_follows_the_reference():
    settings, (tables, _, walks) = Train(group_walks=16, dimensions=48), problem(0, 48, 6)
    before = np.float64(tables.identity)
    losses, moved, _ = reference(settings, tables, {}, walks, 0)
    with Team(2) as team:
        engine = FusedEngine(settings, BATCH, LENGTH - 1, team)
        np.testing.assert_allclose(list(engine.train(tables, walks)), losses, rtol=2e-4)
    assert error(tables.identity - before, moved - before) < 0.005


@pytest.mark.parametrize("identity", [0, 32])
def test_the_fused_encoder_has_the_gradients_and_the_updates_of_torch(identity):
    settings, (tables, weights, walks) = Train(group_walks=16, dimensions=32), problem(48, identity, 6)
    twin, step = copy.deepcopy(tables), Step(weights, settings, 5, torch.device("cpu"))
    with Team(2) as team:
        engine = fused_encoder.FusedEncoderEngine(weights, settings, 5, BATCH, LENGTH - 1, team)
        batch = next(batches(walks, BATCH, team))
        loss, gradients = engine.gradients(tables, batch)
        rows = tables.inputs[batch.rows], tables.identity[batch.rows], batch.slots
        expected_loss, expected = step.gradients(*map(torch.tensor, rows))
        assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
        for name, gradient in expected.items():
            assert error(gradients[name], gradient.numpy()) < 1e-4
        other = HostEngine(step, twin, (BATCH, LENGTH), BATCH * LENGTH, 0, team)
        np.testing.assert_allclose(list(engine.train(tables, walks)), list(other.train(twin, walks)), rtol=1e-3)
    found, expected = engine.flush(tables), other.flush(twin)
    assert {name: values.dtype for name, values in found.items()} == {
        name: values.dtype for name, values in expected.items()
    }
    assert error(found["theta"], expected["theta"]) < 0.01
    np.testing.assert_allclose(tables.identity, twin.identity, atol=5e-3)


def test_the_fused_encoder_is_equation_2_on_widths_that_need_padding():
    random = np.random.default_rng(0)
    weights, inputs = first_weights(21, 40, (1.0, 2.0), random), random.normal(size=(2, 77, 21)).astype("f2")
    theta = torch.tensor(weights["theta"][:, :21] * weights["gains"][:, None, None])
    expected = equations.encode(*torch.tensor(inputs).float(), theta, torch.tensor(weights["slopes"]), 0)
    assert error(unit(fused_encoder.encode(weights, *inputs)), expected.numpy()) < 1e-5


@pytest.mark.parametrize("features", [0, 16])
def test_threads_change_no_bit(features):
    settings, found = Train(group_walks=16, dimensions=32), []
    for threads in (1, 5):
        tables, weights, walks = problem(features, 32, 1024)
        with Team(threads) as team:
            shape = 2048, LENGTH - 1, team
            engine = (
                fused_encoder.FusedEncoderEngine(weights, settings, 0, *shape)
                if features
                else FusedEngine(settings, *shape)
            )
            found.append((list(engine.train(tables, walks)), vars(tables), engine.flush(tables)))
    np.testing.assert_equal(*found)
