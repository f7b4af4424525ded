# First: curl -LO https://github.com/openai/human-eval/raw/master/data/HumanEval.jsonl.gz
question: Does thinking about edge cases help on HumanEval?
dataset:
  path: HumanEval.jsonl.gz
  id: task_id
  input: "Complete this function. Reply with all of it in one Python code block.\n\n{{ prompt }}"
vary: [system]
model:
  name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
  temperature: 0
  max_tokens: 1024
scorers:
  - kind: command
    name: passed
    files: check.py
    run: |
      python3 check.py <<'END'
      {{ [prompt, test, entry_point] | tojson }}
      END
    seconds: 20
    solution: {answer: "{{ canonical_solution }}"}   # for `fleetable check`
