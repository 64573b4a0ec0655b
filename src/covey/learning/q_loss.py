"""What Q-learning fits, and its loss on a batch of replayed sequences."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core.rollout import TimeStep
from covey.learning.replay import Batch
from covey.maths.averages import Metrics, Shards, explained_variance, masked_mean
from covey.maths.batching import take
from covey.maths.choice import greedy, pick
from covey.maths.returns import agent_returns, best_value, lambda_returns, per_move
from covey.maths.target import on_cpu
from covey.networks.mixers import ActionMixer, Chosen, Independent, Mixer, Mixing, TransformerMixer
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser
from covey.networks.policy import Action, Outputs

QValues = Float[Array, "time sequence agent ... choice"]


class QOutputs(NamedTuple):
    """What a model makes of a sequence: its agents' outputs, and a recurrent mixer's weights."""

    heads: Outputs
    mixing: Mixing | None = None

    @property
    def q(self) -> QValues:
        return self.heads["scores"]


class QSamples(NamedTuple):
    """Replayed steps, [time, sequence]. Take every mean over those who are `alive`.

    Nobody is, in a step that is only padding, or in a `successor` that replay has not kept: that of
    a termination.
    """

    timestep: TimeStep
    action: Action
    successor: TimeStep
    target: Float[Array, "time sequence value"]


class QModel(NamedTuple):
    """The agents and their mixer. The target network is a second copy of all of it."""

    agents: Network
    mixer: Mixer | ActionMixer | TransformerMixer
    state_scaler: RunningNormaliser | None
    aux: Any = None

    @property
    def independent(self) -> bool:
        return isinstance(self.mixer, Independent)

    def observe(self, timestep: TimeStep, shards: Shards) -> "QModel":
        """Update the statistics of observations and of the global state."""
        mixer, scaler, everywhere = self.mixer, self.state_scaler, jnp.ones_like(timestep.first)
        return QModel(
            self.agents.observe(timestep, shards),
            mixer.observe(timestep, shards) if isinstance(mixer, TransformerMixer) else mixer,
            scaler and scaler.observe(timestep.global_state(), everywhere, shards),
            self.aux,
        )

    def __call__(self, memory: tuple[Any, Any], timestep: TimeStep) -> tuple[tuple, QOutputs]:
        """Run over a sequence, from the agents' memory and the mixer's."""
        agents_memory, outputs = self.agents(memory[0], timestep)
        if not isinstance(self.mixer, TransformerMixer):
            return (agents_memory, None), QOutputs(outputs)
        tokens, mixing = self.mixer(memory[1], outputs["token"], timestep)
        return (agents_memory, tokens), QOutputs(outputs, mixing)

    def mix(
        self,
        utilities: Float[Array, "time sequence utility"],
        timestep: TimeStep,
        mixing: Mixing | None = None,
        among: tuple[QValues, Action] | None = None,
    ) -> Float[Array, "time sequence value"]:
        """The values to learn. Dead agents contribute nothing, unless nobody else is left to.

        For an `ActionMixer`, `among` gives the values and the actions that picked the utilities.
        """
        living = _living(timestep, utilities) | ~timestep.alive.any(-1, keepdims=True)
        utilities = jnp.where(living, utilities, 0)
        if isinstance(self.mixer, TransformerMixer):
            assert mixing is not None
            return mixing(utilities)
        state = timestep.global_state()
        state = self.state_scaler(state) if self.state_scaler else state
        if not isinstance(self.mixer, ActionMixer):
            return self.mixer(utilities, state)
        assert among is not None and timestep.legal is not None
        q, action = among
        actions = jax.nn.one_hot(_flat(action), q.shape[-1]) * living[..., None]
        best = jnp.where(living, _flat(best_value(q, q, timestep.legal)), 0)
        return self.mixer(utilities, state, Chosen(actions, best, living))


def read(model: QModel, batch: Batch, burn_in: int) -> QOutputs:
    """The outputs for the rows after the burn-in, through which no gradient flows."""
    timestep = batch.rows.timestep
    memory = (batch.memory, None)
    if burn_in:
        memory, _ = jax.lax.stop_gradient(model)(memory, take(timestep, slice(burn_in)))
    return model(memory, take(timestep, slice(burn_in, None)))[1]


def _read_both(
    online: QModel, target: QModel | None, batch: Batch, burn_in: int
) -> tuple[QOutputs, QOutputs]:
    """A transformer's step is many small launches, so on a GPU the two models share them."""
    if target is None or on_cpu() or not online.agents.config.reads_entities:
        outputs = read(online, batch, burn_in)
        return outputs, jax.lax.stop_gradient(outputs) if target is None else read(
            target, batch, burn_in
        )
    models = jax.tree.map(lambda *pair: jnp.stack(pair), online, target)
    both = jax.vmap(lambda model: read(model, batch, burn_in))(models)
    return take(both, 0), jax.lax.stop_gradient(take(both, 1))


def q_targets(
    target: QModel,
    q_selector: QOutputs,
    q_target: QOutputs,
    batch: Batch,
    *,
    gamma: float,
    lam: float,
) -> Float[Array, "time-1 sequence value"]:
    """The λ-return of every row but the last. `q_selector` picks what `q_target` values."""
    steps = take(batch.rows, slice(-1))
    successors, q_selector, q_target = take(
        (batch.rows.timestep, q_selector, q_target), slice(1, None)
    )
    assert successors.legal is not None
    utilities = _flat(best_value(q_selector.q, q_target.q, successors.legal))
    ends = ~jnp.roll(batch.learnable(), -1, axis=0)
    spec = target.agents.spec
    if target.independent:
        each = partial(_per_value, values=utilities)
        alive, cut, waiting = jax.tree.map(
            each, (successors.alive, successors.cut, successors.waiting)
        )
        seen = successors._replace(alive=alive, cut=cut, waiting=waiting)
        rules: dict[str, Any] = {"common": spec.team_reward == "shared", "turns": spec.turns}
        reward, flags = each(steps.reward), (steps.terminated, ends)
        return agent_returns(reward, utilities, seen, *flags, gamma=gamma, lam=lam, **rules)
    valued = successors._replace(alive=successors.valued())
    among = q_target.q, greedy(q_selector.q, successors.legal)
    next_value = target.mix(utilities, valued, q_target.mixing, among)
    ends |= False if successors.cut is None else successors.cut.any(-1)
    flags = steps.terminated[..., None], ends[..., None]
    waits = jax.tree.map(lambda x: x.all(-1, keepdims=True), successors.waiting)  # All of them.
    return lambda_returns(steps.reward, next_value, *flags, **per_move(waits, gamma, lam))


def q_loss(
    online: QModel,
    target: QModel | None,
    batch: Batch,
    *,
    gamma: float,
    lam: float,
    double: bool,
    burn_in: int,
) -> tuple[Metrics, QSamples, Outputs]:
    """Metrics, whose "loss" is the squared error; the steps; the outputs.

    With no `target`, the online model supplies its own targets.
    """
    outputs, q_target = _read_both(online, target, batch, burn_in)
    own = jax.lax.stop_gradient(outputs)
    batch = Batch(take(batch.rows, slice(burn_in, None)), None)
    teacher = jax.lax.stop_gradient(online) if target is None else target
    targets = q_targets(teacher, own if double else q_target, q_target, batch, gamma=gamma, lam=lam)

    (steps, (heads, mixing)), learnable = take((batch.rows, outputs), slice(-1)), batch.learnable()
    utilities = _flat(pick(heads["scores"], steps.action))
    among = heads["scores"], steps.action
    values, pull_back = jax.vjp(lambda u: online.mix(u, steps.timestep, mixing, among), utilities)
    counted = learnable[..., None]
    if online.independent:
        counted &= _living(steps.timestep, utilities)
    metrics = {
        "loss": masked_mean((values - targets) ** 2, counted),
        "q_mean": masked_mean(values, counted),
        "target_mean": masked_mean(targets, counted),
        "explained_variance": explained_variance(values, targets, counted),
    }
    if not online.independent:
        metrics["credit"] = masked_mean(_credit(pull_back, steps.timestep), learnable)
    successor = take(batch.rows.timestep, slice(1, None))
    real, kept = learnable[..., None], (learnable & ~steps.terminated)[..., None]
    seen = QSamples(
        steps.timestep._replace(alive=steps.timestep.alive & real),
        steps.action,
        successor._replace(alive=successor.alive & kept),
        targets,
    )
    return metrics, seen, heads


def _credit(pull_back: Any, timestep: TimeStep) -> Float[Array, "time sequence agent"]:
    """Each agent's share of ∂Q_tot/∂q."""
    (slopes,) = pull_back(jnp.ones((*timestep.first.shape, 1)))
    slopes = jnp.abs(jax.lax.stop_gradient(slopes)).reshape(*timestep.alive.shape, -1).sum(-1)
    return slopes / jnp.maximum(slopes.sum(-1, keepdims=True), 1e-30)


def _flat(chosen: Float[Array, "time sequence agent ..."]) -> Float[Array, "time sequence utility"]:
    """One utility for each of each agent's k choices."""
    return chosen.reshape(*chosen.shape[:2], -1)


def _per_value(per_agent: Array, values: Array) -> Array:
    return jnp.repeat(per_agent, values.shape[-1] // per_agent.shape[-1], axis=-1)


def _living(timestep: TimeStep, utilities: Array) -> Bool[Array, "time sequence utility"]:
    return _per_value(timestep.alive, utilities)
