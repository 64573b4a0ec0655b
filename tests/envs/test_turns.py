"""Turn-based games: credit from one move to the next, PettingZoo's AEC, and exploitability."""

import itertools

import competitive_games
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from competitive_games import small

import covey
from covey.core.rollout import blank_timestep
from covey.deploy.play import HumanPlay
from covey.envs.config import EnvConfig
from covey.envs.python.adapter import Adapter
from covey.envs.python.inspection import inspect_env
from covey.envs.python.making import build
from covey.envs.python.protocol import DEFAULT_OPTIONS
from covey.evaluation.exploitability import GameTree
from covey.maths.batching import take
from covey.maths.returns import agent_returns
from covey.multiagent.league import league_probabilities, reservoir_slot
from covey.networks.config import NetworkConfig
from covey.networks.network import Network
from covey.planning.task import make_task
from covey.policies.policy import policy_heads

slow = pytest.mark.slow


def test_a_transition_runs_from_a_move_to_the_next_and_a_cut_one_takes_the_waits_value():
    """The agent moves at steps 0 and 3. Step 4 leads to a wait, where the rollout ends."""
    column = np.s_[:, None, None]
    waits, never = np.array([1, 1, 0, 1, 1], bool)[column], np.zeros((5, 1), bool)
    successor = blank_timestep(competitive_games.Dare.spec)._replace(
        alive=waits | True, waiting=waits
    )
    reward, value = np.float32([[1, 2, 4, 8, 16], [99, 99, 10, 99, 20]])[(slice(None), *column)]
    rules = {"gamma": 0.5, "lam": 0.25, "common": False, "turns": True}
    returns = agent_returns(reward, value, successor, never, never, **rules).ravel()
    assert returns[3] == 8 + 16 + 20
    assert returns[0] == 1 + 2 + 4 + 0.5 * (0.75 * 10 + 0.25 * 44)


@pytest.mark.parametrize("algo", ["iql", pytest.param("ppo", marks=slow)])
def test_one_who_would_be_punished_for_passing_stops(algo, tmp_path):
    """Crediting only the mover would value passing at 0. So would γ = 0, if it counted waits."""
    experiment = small(algo, "algo.gamma=0", "algo.lr=0.01", "total_steps=2e4", "eval.greedy=true")
    result = covey.train(experiment, env=competitive_games.Dare(), out=tmp_path / "run").result
    assert result["agent_returns"] == [-0.5, 0.5]


def test_memory_stands_still_while_an_agent_waits_and_is_cleared_even_then():
    spec = competitive_games.Dare.spec
    network = Network(NetworkConfig(memory_width=8), spec, policy_heads(spec), jax.random.key(0))

    def scores(seen, waiting, first):
        steps = take(take(blank_timestep(spec), (None, None)), np.zeros(len(seen), int))._replace(
            observation=jnp.float32(seen)[:, None, None, None] * jnp.ones((2, 1)),
            waiting=jnp.array([[[w, not w]] for w in waiting]),
            first=jnp.array(first, bool)[:, None],
        )
        return jax.jit(lambda steps: network(None, steps)[1]["scores"][-1, 0, 0])(steps)

    alone = scores([1, 2], [False, False], [1, 0])
    among = scores([7, 5, 1, 6, 2], [False, True, False, True, False], [1, 1, 0, 0, 0])
    np.testing.assert_allclose(among, alone, atol=1e-7)
    assert not np.allclose(scores([3, 2], [False, False], [1, 0]), alone, atol=1e-7)


def knockout(**options):
    env = build(competitive_games.Knockout, options)
    spec, _ = inspect_env(env, DEFAULT_OPTIONS)
    adapter = Adapter(env, covey.EnvSpec(**vars(spec) | {"horizon": 99}), DEFAULT_OPTIONS)
    adapter.reset(0)
    return adapter


def test_aec_pays_each_reward_once_also_to_one_who_is_put_out_by_anothers_move():
    adapter = knockout()
    assert adapter.spec.turns
    assert adapter.spec.opposed
    seen = [adapter.step(np.array(moves)).copy() for moves in ([1, 0, 0], [1, 1, 0], [1, 0, 0])]
    assert [x["reward"].tolist() for x in seen] == [[0, -1, 0], [0, 0, 0], [2, 0, -1]]
    assert [x["waiting"].tolist() for x in seen[:2]] == [[True, True, False], [False, True, True]]
    assert seen[0]["alive"].tolist() == [True, False, True]
    assert [bool(x["terminated"]) for x in seen] == [False, False, True]


def test_a_truncated_aec_game_keeps_everyones_last_observation():
    adapter = knockout(limit=2)
    last = [adapter.step(np.zeros(3, int)) for _ in range(2)][-1]
    assert last["truncated"]
    assert last["alive"].all()
    assert last["observation"].ravel().tolist() == [2, 2, 2]


@pytest.fixture(scope="module")
def kuhn():
    return GameTree(make_task(EnvConfig(id="kuhn")))


def betting(tree, chance):
    """`chance(card, history)` is that of a bet, for a history such as "pb"."""
    seen = tree.seen.observation
    bets = np.zeros(seen.shape[:-1])
    for place in np.ndindex(bets.shape):
        history = "".join("pb"[x.argmax()] for x in seen[place][3:].reshape(3, 2) if x.any())
        bets[place] = chance(seen[place][:3].argmax(), history)
    return np.stack([1 - bets, bets], -1)


NASH = {"": (0, 0, 0), "p": (1 / 3, 0, 1), "b": (0, 1 / 3, 1), "pb": (0, 1 / 3, 1)}


def test_kuhn_poker_has_its_known_values(kuhn):
    assert kuhn.exploitability(betting(kuhn, lambda *_: 0.5)) == pytest.approx(11 / 24)
    nash = betting(kuhn, lambda card, history: NASH.get(history, (0, 0, 0))[card])
    assert kuhn.exploitability(nash) == pytest.approx(0, abs=1e-12)
    assert kuhn.values(nash) == pytest.approx([-1 / 18, 1 / 18])
    for table in np.random.default_rng(0).integers(0, 2, (20, 4, 3)):
        fixed = dict(zip(NASH, table, strict=True))
        chances = betting(kuhn, lambda card, history, x=fixed: x.get(history, (0, 0, 0))[card])
        assert kuhn.exploitability(chances) >= 1 / 6 - 1e-9


@slow
def test_exploitability_agrees_with_openspiel(kuhn):
    pyspiel = pytest.importorskip("pyspiel")
    from open_spiel.python import policy
    from open_spiel.python.algorithms.exploitability import exploitability

    game = pyspiel.load_game("kuhn_poker")
    for table in np.random.default_rng(0).random((10, 4, 3)):
        own, theirs = dict(zip(NASH, table, strict=True)), policy.TabularPolicy(game)
        for history, card in itertools.product(own, range(3)):
            theirs.policy_for_key(f"{card}{history}")[:] = (
                1 - own[history][card],
                own[history][card],
            )
        chances = betting(kuhn, lambda card, history, x=own: x.get(history, (0, 0, 0))[card])
        assert kuhn.exploitability(chances) == pytest.approx(exploitability(game, theirs))


@pytest.mark.parametrize(("latest", "counts", "gain"), [(1, [4, 3, 3], 1), (0, [2, 3, 5], 0.2)])
def test_best_responses_to_a_league_converge_and_those_to_the_latest_self_cycle(
    latest, counts, gain
):
    tree = GameTree(make_task(EnvConfig(id="object"), competitive_games.Roshambo()))
    payoff, policies = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]), [0]

    def mixture():
        chances = league_probabilities(jnp.full(10, -jnp.inf), len(policies), False, latest)
        played = [*np.resize(policies, 10), policies[-1]]
        return np.bincount(played, chances, 3)

    while len(policies) < 10:
        policies.append(np.argmax((payoff @ mixture()).round(5)))
    assert np.bincount(policies).tolist() == counts
    everywhere = np.broadcast_to(mixture(), tree.seen.legal.shape)
    assert tree.exploitability(everywhere) == pytest.approx(gain, abs=1e-6)


def test_a_prioritised_league_draws_the_snapshots_that_it_loses_to():
    scores = jnp.array([0.0, 1.0, -jnp.inf, 0.0])
    np.testing.assert_allclose(league_probabilities(scores, 3, True, 0.5), [0.4, 0, 0.1, 0, 0.5])
    np.testing.assert_allclose(league_probabilities(jnp.ones(3), 2, True, 0), [0.5, 0.5, 0, 0])


def test_a_full_league_stays_an_even_sample_of_its_past():
    places = np.asarray(jax.vmap(lambda number: reservoir_slot(number, 50))(jnp.arange(1000)))
    kept = [np.flatnonzero(places == place)[-1] for place in range(50)]
    assert 350 < np.mean(kept) < 650


@pytest.fixture(scope="module")
def noughts(tmp_path_factory):
    settings = ["env.id=pettingzoo:classic/tictactoe-v3", "total_steps=2048", "eval.episodes=4"]
    out = tmp_path_factory.mktemp("noughts") / "run"
    return covey.train("ppo", [*settings, "eval.points=1", "shards=1"], out=out)


@slow
def test_a_player_acts_the_same_whether_or_not_it_is_shown_the_other_seats_turns(noughts):
    both, second = (covey.Player(noughts, greedy=True) for _ in range(2))
    env, moves = both.env, 0
    env.reset(seed=0)
    for agent in env.agent_iter():
        observation, _, ended, _, _ = env.last()
        if ended:
            break
        ((mover, action),) = both.act({agent: observation}).items()
        assert (mover, observation["action_mask"][action]) == (agent, 1)
        if agent == "player_2":
            assert second.act({agent: observation}) == {agent: action}
            np.testing.assert_array_equal(*(x._memory.network[0][0, 1] for x in (both, second)))
        env.step(action)
        moves += 1
    assert moves >= 5


@slow
def test_a_person_can_take_a_seat_and_is_asked_again_after_a_wrong_move(noughts):
    said, typed = [], itertools.cycle(["nine", *"012345678"])
    result = HumanPlay(noughts, [], said.append, lambda _: next(typed), seat="PLAYER_2").play(0)
    assert said[0].startswith("player_1 plays")
    assert "'nine' is not one of those." in said
    assert result["agent_returns"] == [-result["return"], result["return"]]
    assert said[-1].startswith({1: "You win", 0: "A draw", -1: "You lose"}[result["return"]])
    assert covey.video(noughts).stat().st_size > 1000
