"""A joint policy takes each seat's action from the part that plays it."""

import numpy as np

from covey.policies.joint import Role, joint_action


def test_parts_that_observe_other_seats_give_only_their_own_actions():
    roles = [Role("frozen", (0, 1, 2), ((0, 2),)), Role("learner", (1,), ((1,),))]
    actions = {"frozen": np.array([[10, 11, 12]]), "learner": np.array([[21]])}
    assert joint_action(roles, actions).tolist() == [[10, 21, 12]]


def test_seat_assignments_alternate_between_environments():
    roles = [Role("scored", (0, 1), ((0,), (1,))), Role("other", (0, 1), ((1,), (0,)))]
    actions = {"scored": np.tile([10, 11], (3, 1)), "other": np.tile([20, 21], (3, 1))}
    assert joint_action(roles, actions).tolist() == [[10, 21], [20, 11], [10, 21]]
