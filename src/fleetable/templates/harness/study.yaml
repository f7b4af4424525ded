# `fleetable run` compares a written harness with the plain agent.
# `fleetable grow . --optimiser anthropic/claude-sonnet-5-5` grows another. The islands are invented.
question: Does a harness answer as well as the plain agent, with fewer model calls?
dataset:
  path: items.jsonl
  id: id
  input: question
  target: answer
vary: [fleet, model.name]
corpus: corpus.jsonl
tools: [search, read_doc]
model:
  name: local/HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0
  max_tokens: 100
system: First call the search tool. Then answer in one sentence from its results.
scorers:
  - kind: includes
limits:
  turns: 5
