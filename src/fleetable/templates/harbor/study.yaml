# Put Terminal-Bench (Harbor) task folders in tasks/, and try them with `fleetable check`. This needs Docker or Podman.
question: Does a plan help on terminal tasks?
task:
  harbor: tasks
vary: [system]
model:
  name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
  temperature: 0
  max_tokens: 300
system: Do the task with the bash tool.
tools: [bash]
sandbox:
  network: false           # the tests of many published tasks install packages, and need `true`
limits:
  turns: 50
  concurrency: 4
