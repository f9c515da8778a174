"""SEG_SC's landmark coordinates against the literal n x n matrices, and its gradient against autograd."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_wine

from graphshoal.compute.kernels.lengths import unit
from graphshoal.compute.segsc import spectrum
from graphshoal.compute.segsc.autoencoder import TRAINED, Layer, activate, cost, encode
from graphshoal.compute.segsc.landmarks import Sphere, choose, codes, weigh
from graphshoal.compute.segsc.training import Training, rounds
from graphshoal.settings.segsc import Autoencode


@pytest.fixture(scope="module")
def wine():
    """Unit-length rows, their landmarks, and Zᵀ."""
    rows = load_wine().data
    rows = unit(((rows - rows.mean(0)) / rows.std(0)).astype(np.float32))
    landmarks = choose(rows, 1000, True, 0)
    return rows, landmarks, codes(*weigh(rows, landmarks, 5), len(landmarks)).toarray().astype(np.float64)


def trained(rows, settings, width=3, device=None):
    training = Training()
    for now in rounds(settings):
        training.advance(now, rows, width, settings, 0, device)
    return training


def inputs(wine):
    _, landmarks, z = wine
    return unit((z @ spectrum.diffusion_basis(spectrum.decompose(z.T @ z, landmarks, 6), 6)).astype(np.float32))


def test_weights_are_equation_10(wine):
    rows, landmarks, z = wine
    for squares, found in zip(cdist(rows, landmarks, "sqeuclidean"), z, strict=True):
        nearest = np.argsort(squares)[:5]
        kernel = np.exp(-squares[nearest] / np.ptp(squares[nearest]))
        expected = np.zeros(len(landmarks))
        expected[nearest] = kernel / kernel.sum()
        np.testing.assert_allclose(found, expected, atol=5e-4)


def test_the_p_wide_form_equals_the_literal_n_wide_one(wine):
    _, landmarks, z = wine
    literal = z / (z.T @ z).sum(1) @ z.T
    found = spectrum.decompose(z.T @ z, landmarks, len(landmarks))
    values, vectors = np.linalg.eigh(literal)
    # Eq. 16: the same eigenvalues and eigenvectors.
    np.testing.assert_allclose(1 - found.eigenvalues, values[::-1][: len(landmarks)], atol=1e-6)
    ours = z @ found.vectors[:, :6]
    np.testing.assert_allclose(np.abs((ours / np.linalg.norm(ours, axis=0) * vectors[:, :-7:-1]).sum(0)), 1, atol=1e-5)
    # The same distances between rows of S.
    coordinates = z @ found.vectors * np.sqrt((1 - found.eigenvalues) / (z.T @ z).sum())
    np.testing.assert_allclose(pdist(coordinates), pdist(literal), atol=1e-6)
    # Eq. 12: any layer on the n-wide rows is a layer on those coordinates.
    wide = np.random.default_rng(0).standard_normal((len(z), 8))
    axes = z @ found.vectors / np.sqrt((1 - found.eigenvalues) * (z.T @ z).sum())
    np.testing.assert_allclose(np.tanh(coordinates @ (axes.T @ wide)), np.tanh(literal @ wide), atol=1e-5)


def test_an_unused_landmark_changes_nothing(wine):
    _, landmarks, z = wine
    plain = spectrum.decompose(z.T @ z, landmarks, 3)
    padded = spectrum.decompose(np.pad(z.T @ z, (1, 0)), np.vstack([-landmarks[:1], landmarks]), 3)
    np.testing.assert_array_equal(padded.vectors[0], 0)
    np.testing.assert_allclose(padded.vectors[1:], plain.vectors, atol=1e-5)


def test_repeated_rows_give_distinct_landmarks_and_finite_weights():
    rows = np.repeat(np.eye(4, dtype=np.float32), [500, 1, 1, 1], axis=0)
    landmarks = choose(rows, 10, False, 0)
    assert sorted(landmarks.argmax(1)) == [0, 1, 2, 3]
    # A zero row is equally far from all four, so its bandwidth is zero.
    np.testing.assert_array_equal(weigh(np.zeros((1, 4), np.float32), landmarks, 4)[1], [[0.25] * 4])


def test_narrow_rows_keep_their_length_as_an_angle():
    rows = np.array([[1, 0], [2, 0], [-3, 0]], np.float32)
    placed = Sphere.fit(rows, topics=False).place(rows)
    np.testing.assert_allclose(np.linalg.norm(placed, axis=1), 1, rtol=1e-6)
    assert pdist(placed).min() > 0.1


@pytest.mark.parametrize(("activation", "depth"), [("sigmoid", 1), ("sigmoid", 3), ("tanh", 5)])
def test_the_gradient_is_that_of_the_stated_cost(wine, activation, depth):
    import torch

    settings = Autoencode(layers=depth, activation=activation, steps=6, weight_decay=0.02, orthogonality=0.3)
    clean = inputs(wine)
    noisy = clean + np.random.default_rng(1).normal(0, 0.1, clean.shape).astype(np.float32)
    layers = trained(clean, settings).layers
    total, gradients = cost(np, layers, depth - 1, noisy, clean, settings)

    twins = [
        Layer(*(torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in each)) for each in layers
    ]
    rows, expected, rho = torch.tensor(noisy).double(), 0, settings.sparsity
    for layer in twins:
        inner = layer.gain * rows @ layer.weights + layer.bias
        active = torch.sigmoid(inner) if activation == "sigmoid" else (1 + torch.tanh(inner)) / 2
        rows = (active - layer.centre) * layer.scale
        if layer is not twins[-1]:
            mean = active.mean(0)
            divergence = rho * (rho / mean).log() + (1 - rho) * ((1 - rho) / (1 - mean)).log()
            expected += settings.sparsity_weight * divergence.mean()
        tall = layer.weights if len(layer.weights) >= len(layer.weights.T) else layer.weights.T
        expected += settings.weight_decay / 2 * tall.square().sum()
        expected += settings.orthogonality / 4 * (tall.T @ tall - torch.eye(len(tall.T))).square().sum()
    for layer in reversed(twins):
        rows = layer.back_gain * rows @ layer.weights.T + layer.back_bias
    expected += (rows - torch.tensor(clean)).square().sum(1).mean() / 2
    expected.backward()
    assert total == pytest.approx(expected.item(), rel=1e-3)
    for found, array in zip(gradients, (array for layer in twins for array in layer[:TRAINED]), strict=True):
        np.testing.assert_allclose(found, array.grad, rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_training_lowers_the_cost_and_keeps_the_constraints(wine, activation):
    rows, settings = inputs(wine), Autoencode(activation=activation)
    start = trained(rows, settings.model_copy(update={"steps": 1, "learning_rate": 1e-9}))
    end = trained(rows, settings)
    assert end.costs[-20:].mean() < 0.7 * start.costs.mean()
    assert activate(np, end.layers[0], rows, activation).mean() == pytest.approx(0.05, abs=0.025)
    for layer in end.layers:
        np.testing.assert_allclose(np.linalg.svd(layer.weights)[1], 1, atol=0.25)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_trains_the_same_network_as_numpy(wine, device):
    rows, settings = inputs(wine), Autoencode(layers=1, steps=40)
    by_numpy, by_torch = (encode(trained(rows, settings, 3, each).layers, rows, "sigmoid") for each in (None, device))
    np.testing.assert_allclose(by_torch, by_numpy, atol=2e-3)


def test_a_round_from_a_checkpoint_equals_an_unbroken_one(wine):
    rows, settings = inputs(wine), Autoencode(layers=2, steps=520)
    resumed = Training()
    for now in rounds(settings):
        resumed = Training.from_arrays({name: array.copy() for name, array in resumed.to_arrays().items()})
        resumed.advance(now, rows, 3, settings, 0)
    np.testing.assert_equal(resumed.to_arrays(), trained(rows, settings).to_arrays())
