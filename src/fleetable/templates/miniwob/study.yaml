# MiniWoB++ in a real browser, from the pages in the `miniwob` package: pip install 'fleetable[miniwob]'
# Each row of items.jsonl names one of its tasks and a seed. Chromium must be on PATH.
# `fleetable grow . --optimiser anthropic/claude-sonnet-5-5` grows another harness.
question: Does a harness solve MiniWoB++ tasks as often as the plain agent, with fewer tokens?
dataset:
  path: items.jsonl
  id: id
  cluster: task
vary: [fleet, model.name]
environment:
  kind: tasks.py:MiniWoB
  only: [click, fill, select]  # Remove this line for tasks that need keys, dragging or screenshots.
model:
  name: local/HuggingFaceTB/SmolLM3-3B
  reasoning: none
  temperature: 0
  max_tokens: 100
system: Do the task on the page, one action at a time.
scorers:
  - {kind: "tasks.py:solved", name: solved, range: [0, 1]}
limits:
  turns: 8
  concurrency: 4
