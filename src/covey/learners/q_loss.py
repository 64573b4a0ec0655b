"""What Q-learning fits, and its loss on a batch of replayed sequences."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core.averages import Means, Shards, masked_mean
from covey.core.batching import take
from covey.core.choice import pick
from covey.core.returns import best_value, lambda_returns
from covey.core.rollout import Percept
from covey.learners.replay import Batch
from covey.networks.mixers import Independent, Mixer, Mixing, TransformerMixer
from covey.networks.network import Network
from covey.networks.scaler import Scaler

QValues = Float[Array, "time sequence agent ... choice"]


class Reading(NamedTuple):
    """What a model makes of a sequence: Q-values and, if its mixer is recurrent, its weights."""

    q: QValues
    mixing: Mixing | None = None


class QModel(NamedTuple):
    """The agents and their mixer. The target network is a second copy of all of it."""

    agents: Network
    mixer: Mixer | TransformerMixer
    state_scaler: Scaler | None

    @property
    def independent(self) -> bool:
        return isinstance(self.mixer, Independent)

    def observe(self, percept: Percept, shards: Shards) -> "QModel":
        """Update the statistics of observations and of the global state."""
        mixer, scaler, everywhere = self.mixer, self.state_scaler, jnp.ones_like(percept.first)
        return QModel(
            self.agents.observe(percept, shards),
            mixer.observe(percept, shards) if isinstance(mixer, TransformerMixer) else mixer,
            scaler and scaler.observe(percept.global_state(), everywhere, shards),
        )

    def __call__(self, memory: tuple[Any, Any], percept: Percept) -> tuple[tuple, Reading]:
        """Run over a sequence, from the agents' memory and the mixer's."""
        agents_memory, outputs = self.agents(memory[0], percept)
        if not isinstance(self.mixer, TransformerMixer):
            return (agents_memory, None), Reading(outputs["scores"])
        tokens, mixing = self.mixer(memory[1], outputs["token"], percept)
        return (agents_memory, tokens), Reading(outputs["scores"], mixing)

    def mix(
        self,
        utilities: Float[Array, "time sequence utility"],
        percept: Percept,
        mixing: Mixing | None = None,
    ) -> Float[Array, "time sequence value"]:
        """The values to learn. Dead agents contribute nothing."""
        utilities = jnp.where(_living(percept, utilities), utilities, 0)
        if isinstance(self.mixer, TransformerMixer):
            assert mixing is not None
            return mixing(utilities)
        state = percept.global_state()
        return self.mixer(utilities, self.state_scaler(state) if self.state_scaler else state)


def read(model: QModel, batch: Batch, burn_in: int) -> Reading:
    """The reading of the rows after the burn-in, through which no gradient flows."""
    percept = batch.rows.percept
    fresh = batch.memory is None
    memory = (model.agents.initial_memory(percept.first.shape[1]) if fresh else batch.memory, None)
    if burn_in:
        memory, _ = jax.lax.stop_gradient(model)(memory, take(percept, slice(burn_in)))
    return model(memory, take(percept, slice(burn_in, None)))[1]


def q_targets(
    target: QModel, chooser: Reading, valuer: Reading, batch: Batch, *, gamma: float, lam: float
) -> Float[Array, "time-1 sequence value"]:
    """The λ-return of every row but the last. `chooser` picks actions, `valuer` values them."""
    steps = take(batch.rows, slice(-1))
    successors, chooser, valuer = take((batch.rows.percept, chooser, valuer), slice(1, None))
    assert successors.legal is not None
    utilities = _flat(best_value(chooser.q, valuer.q, successors.legal))
    next_value = target.mix(utilities, successors, valuer.mixing)
    return lambda_returns(
        _per_value(steps.reward, next_value),
        next_value,
        steps.terminated[..., None],
        ~jnp.roll(batch.learnable(), -1, axis=0)[..., None],
        gamma=gamma,
        lam=lam,
        next_alive=_living(successors, utilities) if target.independent else None,
    )


def q_loss(
    online: QModel,
    target: QModel | None,
    batch: Batch,
    *,
    gamma: float,
    lam: float,
    double: bool,
    burn_in: int,
) -> tuple[Float[Array, ""], Means]:
    """The sum of squared errors over played steps, and figures for the log.

    With no `target`, the online model supplies its own targets.
    """
    reading = read(online, batch, burn_in)
    own = jax.lax.stop_gradient(reading)
    valuer = own if target is None else read(target, batch, burn_in)
    batch = Batch(take(batch.rows, slice(burn_in, None)), None)
    teacher = jax.lax.stop_gradient(online) if target is None else target
    targets = q_targets(teacher, own if double else valuer, valuer, batch, gamma=gamma, lam=lam)

    (steps, (q, mixing)), learnable = take((batch.rows, reading), slice(-1)), batch.learnable()
    utilities = _flat(pick(q, steps.action))
    values, pull_back = jax.vjp(lambda u: online.mix(u, steps.percept, mixing), utilities)
    counted = learnable[..., None]
    if online.independent:
        counted &= _living(steps.percept, utilities)
    figures = {
        "loss": masked_mean((values - targets) ** 2, counted),
        "q_mean": masked_mean(values, counted),
        "target_mean": masked_mean(targets, counted),
    }
    if not online.independent:
        figures["credit"] = masked_mean(_credit(pull_back, steps.percept), learnable)
    return figures["loss"].total, figures


def _credit(pull_back: Any, percept: Percept) -> Float[Array, "time sequence agent"]:
    """Each agent's share of ∂Q_tot/∂q."""
    (slopes,) = pull_back(jnp.ones((*percept.first.shape, 1)))
    slopes = jnp.abs(jax.lax.stop_gradient(slopes)).reshape(*percept.alive.shape, -1).sum(-1)
    return slopes / jnp.maximum(slopes.sum(-1, keepdims=True), 1e-30)


def _flat(chosen: Float[Array, "time sequence agent ..."]) -> Float[Array, "time sequence utility"]:
    """One utility for each of each agent's k choices."""
    return chosen.reshape(*chosen.shape[:2], -1)


def _per_value(per_agent: Array, values: Array) -> Array:
    return jnp.repeat(per_agent, values.shape[-1] // per_agent.shape[-1], axis=-1)


def _living(percept: Percept, utilities: Array) -> Bool[Array, "time sequence utility"]:
    return _per_value(percept.alive, utilities)
