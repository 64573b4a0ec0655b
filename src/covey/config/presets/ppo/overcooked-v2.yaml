# Each cook sees two cells each way.
preset: ppo/overcooked
env:
  id: "jaxmarl:overcooked_v2"
  options: {layout: cramped_room, agent_view_size: 2, shaping: 0.5}
total_steps: 6e5
