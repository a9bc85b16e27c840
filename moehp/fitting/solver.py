"""The posterior of the model, from a sweep's runs.

It minimises, over the parameters and each surface's level and offsets e:

    sum over runs of (v + 1) ln(1 + r^2 / (v var)) + sum of (e / scatter)^2 + the prior's penalty

r is a run's residual, var its variance, and v Student's degrees of freedom. A run's variance
depends on its height in the bowl, so it is set anew before each of a few passes, and so is the
scatter. Within a pass, every step lowers the one objective.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from moehp.arrays import Bools, Floats, Ints
from moehp.fitting.model import Model, Scales, run_variance
from moehp.fitting.posterior import Posterior
from moehp.fitting.priors import Priors, constants
from moehp.laws.quantities import Values
from moehp.surfaces.surface import Surface

# A pass has converged once a full step would move no parameter further than its tolerance.
_TOLERANCES = (0.03, 0.03, 0.01, 0.001)
_MAX_STEPS = 200
_HALVINGS = 12
_LONGEST_STEP = 2
# The search starts among the runs that are about this close to their surface's best.
_NEAR_PERMILLE = 3


class _Runs:
    """All runs that did not diverge, surface after surface."""

    def __init__(self, surfaces: Sequence[Surface]) -> None:
        sound = ~np.concatenate([surface.diverged for surface in surfaces])
        sizes = [len(surface.loss) for surface in surfaces]
        self.points = np.concatenate([surface.points for surface in surfaces])[sound]
        self.loss = 1000 * np.log(np.concatenate([surface.loss for surface in surfaces])[sound])
        self.surface: Ints = np.repeat(np.arange(len(surfaces)), sizes)[sound]
        self.starts = np.searchsorted(self.surface, np.arange(len(surfaces)))
        self.least = np.minimum.reduceat(self.loss, self.starts)
        self.excess = self.loss - self.least[self.surface]
        self.varied: Bools = np.array([surface.varied for surface in surfaces])[self.surface]

    def sums(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self.starts))

    def means(self, values: Floats, weights: Floats) -> Floats:
        return np.asarray((self.sums((values.T * weights).T).T / self.sums(weights)).T)

    def ranks(self, values: Floats) -> Floats:
        ranks = np.empty(len(values))
        ranks[np.lexsort((values, self.surface))] = np.arange(len(values))
        return np.asarray(ranks - self.starts[self.surface] + 1)


@dataclass(frozen=True)
class _Guess:
    parameters: Floats
    offsets: Floats
    levels: Floats

    def towards(self, other: "_Guess", share: float) -> "_Guess":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Guess(*(old + share * (new - old) for old, new in pairs))


class _Solver:
    def __init__(self, model: Model, runs: _Runs, features: Floats) -> None:
        self.model, self.runs, self.features = model, runs, features
        self.noise, self.scatter = constants().run_noise, model.prior_scatter
        self.variance = np.ones(len(runs.loss))

    def floors(self, guess: _Guess) -> Floats:
        slopes = guess.parameters[self.model.floors].reshape(len(self.scatter), -1)
        return np.asarray(self.features @ slopes.T + guess.offsets)

    def heights(self, guess: _Guess) -> Floats:
        runs, floors = self.runs, self.floors(guess)
        return self.model.heights(guess.parameters, floors[runs.surface], runs.points, runs.varied)

    def residuals(self, guess: _Guess) -> Floats:
        return np.asarray(self.runs.loss - guess.levels[self.runs.surface] - self.heights(guess))

    def weights(self, residuals: Floats) -> Floats:
        degrees = constants().student_degrees
        return np.asarray((degrees + 1) / (degrees * self.variance + residuals**2))

    def relevel(self, guess: _Guess) -> tuple[_Guess, float]:
        """With better levels, and its objective."""
        model, degrees = self.model, constants().student_degrees
        residuals = self.residuals(guess)
        shifts = self.runs.means(residuals, self.weights(residuals))
        residuals -= shifts[self.runs.surface]
        value = (degrees + 1) * np.log1p(residuals**2 / (degrees * self.variance)).sum()
        value += ((guess.offsets / self.scatter) ** 2).sum()
        departure = guess.parameters - model.prior_mean
        value += departure @ model.prior_precision @ departure
        return replace(guess, levels=guess.levels + shifts), float(value)

    def linearise(self, guess: _Guess) -> tuple[Posterior, _Guess]:
        """The posterior if the bowl were linear in its parameters, and the guess at its peak."""
        model, runs, floors = self.model, self.runs, self.floors(guess)
        residuals = self.residuals(guess)
        gradients = model.gradients(
            guess.parameters, floors[runs.surface], runs.points, runs.varied
        )
        weighted = gradients * self.weights(residuals)[:, None]
        moments = np.stack([runs.sums(weighted * column[:, None]) for column in gradients.T], 1)
        local = np.column_stack([np.tile(guess.parameters[model.shape], (len(floors), 1)), floors])
        responses = runs.sums(weighted * residuals[:, None])
        responses += np.einsum("sij,sj->si", moments[:, :, 1:], local)
        posterior = Posterior(model, self.features, moments, responses, self.noise, self.scatter)
        local = posterior.maps @ posterior.mean
        local[:, model.floors] += posterior.offsets
        shifts = responses[:, 0] / moments[:, 0, 0] - (posterior.mean_gradients * local).sum(axis=1)
        return posterior, _Guess(posterior.mean, posterior.offsets, guess.levels + shifts)

    def descend(self, guess: _Guess, tolerance: float) -> tuple[_Guess, bool]:
        """Gauss-Newton steps, each halved until it lowers the objective, and whether they ended."""
        guess, value = self.relevel(guess)
        for step in range(_MAX_STEPS):
            aim = self.linearise(guess)[1]
            distance = np.abs(aim.parameters - guess.parameters).max()
            if step and distance < tolerance:
                break
            longest = max(distance, np.abs(self.floors(aim) - self.floors(guess)).max())
            shares = 0.5 ** np.arange(_HALVINGS) / max(1, longest / _LONGEST_STEP)
            trials = (self.relevel(guess.towards(aim, share)) for share in shares)
            if (better := next((trial for trial in trials if trial[1] <= value), None)) is None:
                break
            guess, value = better
        return guess, bool(distance < tolerance)

    def set_variance(self, heights: Floats) -> None:
        self.variance = run_variance(heights, self.runs.ranks(heights), self.noise)

    def update_spreads(self, guess: _Guess) -> None:
        """Seed noise comes from the runs so low in the bowl that it is most of their error."""
        squares, degrees = self.linearise(guess)[0].scatter_seen()
        residuals, prior = self.residuals(guess), constants().prior_weight
        weights, share = self.weights(residuals), (self.noise**2 / self.variance) ** 2
        free = 1 - weights / self.runs.sums(weights)[self.runs.surface]  # the level takes the rest
        seen = self.noise**2 * float(share @ (weights * residuals**2))
        self.noise = (
            float((prior * constants().run_noise ** 2 + seen) / (prior + share @ free)) ** 0.5
        )
        self.scatter = np.sqrt((prior * self.model.prior_scatter**2 + squares) / (prior + degrees))
        self.set_variance(self.heights(guess))


def fit_posterior(
    surfaces: Sequence[Surface], priors: Priors, others: Sequence[Values] = ()
) -> Posterior:
    """`others` are models that it also has to answer for."""
    runs, rows = _Runs(surfaces), [surface.values for surface in surfaces]
    near_best = runs.means(runs.points, np.exp(-runs.excess / _NEAR_PERMILLE))
    model = Model(surfaces[0].settings, near_best.mean(axis=0), Scales(rows, others), priors)
    solver = _Solver(model, runs, model.scales.features(rows))

    guess = _Guess(model.prior_mean, np.zeros(near_best.shape), runs.least)
    guess = replace(
        guess, offsets=model.floors_at(model.prior_mean, near_best) - solver.floors(guess)
    )
    # Until the optima are placed, the measured excess is the safer guide to height.
    solver.set_variance(np.maximum(solver.heights(guess), runs.excess))
    for tolerance in _TOLERANCES[:-1]:
        guess, _ = solver.descend(guess, tolerance)
        solver.update_spreads(guess)
    guess, converged = solver.descend(guess, _TOLERANCES[-1])
    return replace(solver.linearise(guess)[0], converged=converged)
