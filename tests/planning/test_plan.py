"""The plan that follows from settings and an environment, and references to stored policies."""

import pytest

import covey
from covey.core.policy_reference import PolicyReference, stored_policy
from covey.planning.plan import make_plan, read_plan
from covey.planning.task import make_task

TWO_GROUPS = "env.id=kuhn groups.a.seats=0 groups.b.seats=1"


def plan_for(settings):
    experiment = covey.load_experiment("ppo", settings.split())
    return make_plan(experiment, make_task(experiment.env))


@pytest.mark.parametrize(
    ("settings", "learners", "prefixes", "objectives"),
    [
        ("env.id=spread", {"": "ppo"}, [""], {"": "return"}),
        ("env.id=lever algo.pool.members=x", {"": "ppo"}, ["", "pool/"], {"": "pool/return"}),
        ("env.id=kuhn", {"": "ppo"}, ["", "players/random/"], {"": "players/return"}),
        (f"{TWO_GROUPS} groups.b.play=x:1", {"a": "ppo"}, ["", "a/random/"], {"": "a/return"}),
        (
            f"{TWO_GROUPS} groups.b.algo.name=iql eval.against=[runs/x,random]",
            {"a": "ppo", "b": "iql"},
            ["", "a/x/", "a/random/", "b/x/", "b/random/"],
            {"a": "a/x/return", "b": "b/x/return"},
        ),
    ],
)
def test_a_plan_says_what_learns_and_how_it_is_scored(settings, learners, prefixes, objectives):
    plan = plan_for(settings)
    assert {group: algo.name for group, algo in plan.algorithms.items()} == learners
    assert [matchup.prefix for matchup in plan.matchups] == prefixes
    assert plan.objectives == objectives
    assert read_plan(plan.experiment) == plan
    assert make_plan(plan.experiment, make_task(plan.experiment.env)) == plan


def test_a_policy_in_self_play_is_scored_in_each_seat_in_turn():
    assert plan_for("env.id=kuhn").matchups[1].assignments == ((0,), (1,))


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("runs/a", {"run": "runs/a"}),
        ("runs/a:2", {"run": "runs/a", "seed": 2}),
        ("runs/a@best", {"run": "runs/a", "policy": "best"}),
        ("C:/runs/a:0@4096", {"run": "C:/runs/a", "seed": 0, "policy": 4096}),
    ],
)
def test_opponents_and_pool_members_are_spelled_alike(text, fields):
    assert stored_policy(text) == PolicyReference(**fields)
    assert str(stored_policy(text)) == text
    (member,) = covey.load_experiment("ppo", algo={"pool": {"members": [text]}}).algo.pool.members
    assert str(member) == text


@pytest.mark.parametrize(
    ("settings", "gamma"),
    [
        ("env.options.horizon=10", 0.9),
        ("env.options.horizon=25", 0.9),
        ("env.options.horizon=100", 0.975),
        ("env.options.horizon=100 env.max_steps=50", 0.95),
        ("env.options.horizon=1000", 0.99),
        ("env.options.horizon=1000 algo.name=qmix", 0.97),
        ("env.options.horizon=1000 algo.name=pqn", 0.99),
        ("env.options.horizon=25 algo.gamma=0.999", 0.999),
        ("env.options.horizon=25 algo.gamma=0", 0),
        ("env.id=kuhn", 0.99),
    ],
)
def test_the_default_discount_follows_the_horizon(settings, gamma):
    assert plan_for(settings).experiment.algo.gamma == gamma


def test_a_group_of_another_family_stores_its_own_default_discount():
    plan = plan_for(f"{TWO_GROUPS} groups.b.algo.name=iql")
    assert plan.groups["b"].algo == {"name": "iql", "gamma": 0.97}
    assert [algo.gamma for algo in plan.algorithms.values()] == [0.99, 0.97]


@pytest.mark.parametrize("name", ["isac", "happo", "mat", "transfqmix"])
def test_an_algorithm_does_not_take_the_network_of_the_default_algorithm(name):
    assert not covey.load_experiment(name).algo.network.layer_norm
