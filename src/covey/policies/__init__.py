"""Policies choose actions. They are trained, scripted, or joined from several others."""
