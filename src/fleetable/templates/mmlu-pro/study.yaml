# This needs the extra hf.
question: Does reasoning first help on MMLU-Pro?
dataset:
  path: hf://TIGER-Lab/MMLU-Pro
  split: test
  id: question_id
  input: question
  choices: options
  target: answer
  limit: 1000              # a seeded sample; remove this for all questions
vary: [system]
model:
  name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
  temperature: 0
  max_tokens: 1024
system: Reply with the letter of the right option alone.
scorers: [choice]
