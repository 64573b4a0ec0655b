"""The Multi-Agent Transformer (MAT; Wen et al. 2022) and Sable (Mahjoub et al. 2025).

Both treat a team as a sequence of agents. An encoder reads all the agents' observations, and a
decoder chooses their actions one after another. Both are trained with PPO. Sable replaces MAT's
attention with retention, which also remembers earlier steps. Start reading at `network.py`.
"""
