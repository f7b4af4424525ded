# This needs the extras hf and math. MATH-500 is the usual sample of MATH's test set.
question: Does checking the result help on MATH?
dataset:
  path: hf://HuggingFaceH4/MATH-500
  split: test
  id: unique_id
  input: "{{ problem }}\n\nPut your final answer in \\boxed{}."
  target: answer
vary: [system]
model:
  name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
  temperature: 0
  max_tokens: 1024
scorers: [math]
