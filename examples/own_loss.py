"""PPO with curiosity: random network distillation (Burda et al. 2019).

cd examples && covey train py:own_loss:algorithm env.id=py:combination_lock:make total_steps=2e5
"""

import jax
import jax.numpy as jnp

from covey import extend


class CuriousPPO(extend.PPO):
    """A predictor learns to copy a fixed random network. A large error marks a novel state."""

    class Config(extend.PPO.Config):
        curiosity: extend.NonNegative = 0.1
        """The bonus for the most surprising state of each rollout. Others get a share of it."""
        predictor_width: extend.Count = 64
        """The width of the predictor, and of the network that it copies."""

    def aux_weights(self, key):
        """Return the predictor, which the optimiser trains."""
        size = self.features(extend.blank_timestep(self.spec)).shape[-1]
        return extend.MLP(size, [self.config.predictor_width], key, outputs=32)

    def aux_state(self, key):
        """Return the random network, which is stored but never trained."""
        return self.aux_weights(key)

    def features(self, timestep):
        """Return each agent's observation as one vector of floats."""
        parts = jax.tree.map(extend.as_numbers, self.spec.observation, timestep.observation)
        flat = [part.reshape(*timestep.alive.shape, -1) for part in jax.tree.leaves(parts)]
        return jnp.concatenate(flat, axis=-1)

    def surprise(self, state, timestep):
        """Return the predictor's squared error for each agent's observation."""
        features = self.features(timestep)
        prediction = state.model.aux(features)
        target = state.aux(features)
        return ((prediction - target) ** 2).mean(-1)

    def intrinsic_reward(self, state, rollout):
        surprise = self.surprise(state, rollout.outcome.successor)
        return self.config.curiosity * surprise / (surprise.max() + 1e-8)

    def aux_losses(self, state, samples, outputs):
        error = self.surprise(state, samples.successor)
        return {"predictor_loss": extend.masked_mean(error, samples.successor.alive)}


algorithm = CuriousPPO
