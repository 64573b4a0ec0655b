"""Checks that an environment follows the protocol, and that agents can learn in it.

`conformance.py` checks the protocol. `survey.py` counts events in rollouts, such as steps with
unequal rewards, and `rules.py` turns those counts into errors and warnings.
"""
