"""Statistics against hand-worked values, and their intervals' coverage in simulated studies."""

import numpy as np
import pytest
from scipy import stats

from covey.analysis import statistics
from covey.core.digits import format_number, format_plus_minus

STUDIES = 1000
LEAST = 0.93
"""An interval that covers 95% of the time falls below this in 0.2% of such simulations."""


def arrays(*rows):
    return [np.array(row, float) for row in rows]


def coverage(estimates, truth):
    return np.mean([low <= truth <= high for _, low, high in estimates])


def test_the_interval_of_a_mean_is_students():
    assert statistics.mean(*arrays([0, 1, 2])) == pytest.approx((1, -1.4841, 3.4841), abs=1e-4)
    assert statistics.margin_of_error([0, 1, 2]) == pytest.approx(4.30265 / 3**0.5, abs=1e-4)
    assert statistics.mean(*arrays([7])) == (7, None, None)
    assert statistics.mean(*arrays([0, 0], [1, 1])) == (0.5, 0.5, 0.5)


def test_the_iqm_drops_a_quarter_at_each_end_of_all_tasks_together():
    assert statistics.interquartile_mean(arrays([1, 2, 3, 100], [-50, 4, 5, 6])).value == 3.5
    three = arrays([0, 1, 5])  # None is dropped.
    assert statistics.interquartile_mean(three) == pytest.approx(statistics.mean(*three))


def test_probability_of_improvement_counts_ties_half_and_tasks_equally():
    # On the first task, 1 < 2, 1 < 3, 3 > 2, 3 = 3, 4 > 2 and 4 > 3; the second is all wins.
    ours, theirs = arrays([1, 3, 4], [9, 9]), arrays([2, 3], [0, 1])
    assert statistics.probability_of_improvement(ours, theirs).value == (3.5 / 6 + 1) / 2
    all_wins = statistics.probability_of_improvement(arrays([4, 5, 6]), arrays([1, 2, 3]))
    assert all_wins == pytest.approx((1, 0.025 ** (1 / 3), 1))


def test_the_clear_best_is_found_by_welchs_test():
    chance = np.random.default_rng(0)
    for _ in range(100):
        a, b = chance.normal(2, 1, 3), chance.normal(0, 2, 5)
        clear = stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05
        assert (statistics.clear_best({"a": a, "b": b}) is not None) == clear


@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize("deviations", [[1], [1, 1], [0.1, 1], [0.1, 0.5, 1, 3]])
def test_the_interval_of_a_mean_covers(seeds, deviations):
    chance = np.random.default_rng(0)
    tasks = [chance.normal(0, deviation, (4 * STUDIES, seeds)) for deviation in deviations]
    _, low, high = statistics.mean(*tasks)
    assert np.mean((low <= 0) & (high >= 0)) > LEAST


TASKS = {
    "normal": lambda chance, size: chance.normal(0.5, 0.1, size),
    "easy": lambda chance, size: chance.normal(0.9, 0.02, size),
    "skewed": lambda chance, size: 1 - chance.exponential(0.3, size),
    "collapsing": lambda chance, size: chance.normal(0.8, 0.05, size) * (chance.random(size) > 0.2),
}
MIXES = ["normal", "skewed", "collapsing", "normal easy", "normal easy skewed collapsing"]


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("mix", MIXES)
def test_the_interval_of_an_iqm_covers(seeds, mix):
    chance = np.random.default_rng(0)
    tasks = [TASKS[name] for name in mix.split()]
    truth = stats.trim_mean(np.concatenate([task(chance, 100_000) for task in tasks]), 0.25)
    studies = ([task(chance, seeds) for task in tasks] for _ in range(STUDIES))
    assert coverage(map(statistics.interquartile_mean, studies), truth) > LEAST


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("mix", ["normal", "collapsing", "normal easy skewed"])
def test_the_interval_of_a_probability_of_improvement_covers(seeds, mix):
    chance = np.random.default_rng(0)

    def estimate(size):
        ours = [TASKS[name](chance, size) for name in mix.split()]
        theirs = [chance.normal(0.4, 0.05, size) for _ in ours]
        return statistics.probability_of_improvement(ours, theirs)

    truth = np.mean([estimate(300).value for _ in range(20)])
    assert coverage((estimate(seeds) for _ in range(STUDIES)), truth) > LEAST


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (277.4, 516.3, "277 ± 516"),
        (0.388889, 0.9661, "0.39 ± 0.97"),
        (-28.912, 0.0371, "-28.912 ± 0.037"),
        (-0.001, 1.26, "0.0 ± 1.3"),
        (236.0, 1e-9, "236.00 ± 0.00"),
        (1.0, 0.0, "1 ± 0"),
        (123456.7, None, "123457"),
    ],
)
def test_a_figure_has_the_digits_that_its_interval_allows(value, margin, text):
    assert format_plus_minus(value, margin) == text


def test_a_plain_number_has_no_exponent():
    assert [format_number(x) for x in (0, 100, 2.5e-5, -79.4449)] == [
        "0",
        "100",
        "0.000025",
        "-79.44",
    ]
