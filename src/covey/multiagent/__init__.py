"""Wrappers around a learner: groups, pools of partners, leagues and populations."""
