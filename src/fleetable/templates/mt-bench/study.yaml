# First: curl -LO https://raw.githubusercontent.com/lm-sys/FastChat/main/fastchat/llm_judge/data/mt_bench/question.jsonl
question: Do short answers rate lower on MT-Bench?
dataset:
  path: question.jsonl
  id: question_id
  input: "{{ turns[0] }}"
followups: ["{{ turns[1] }}"]
vary: [system]
model:
  name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
  temperature: 0
  max_tokens: 1024
scorers:
  - kind: judge
    name: rating
    model:                 # use the strongest model that you have
      name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
    scale: [1, 10]
    rubric: Rate the assistant's two answers for how correct, helpful and complete they are.
