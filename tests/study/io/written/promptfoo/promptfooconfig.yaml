description: Sums
prompts:
  - {label: plain, raw: "What is {{sum}}?"}
  - {label: guess, raw: "Guess {{sum}}."}
providers:
  - {id: "openai:chat:small", config: {apiBaseUrl: "http://127.0.0.1:8917/v1", apiKeyRequired: false, inputCost: 0.000001, outputCost: 0.000002}}
defaultTest:
  assert:
    - {type: contains, value: "is {{answer}}", metric: right}
    - {type: starts-with, value: The sum, metric: form}
tests:
  - {vars: {sum: 1+1, answer: 2}, metadata: {kind: odd}}
  - {vars: {sum: 2+1, answer: 3}, metadata: {kind: even}, description: two and one}
  - {vars: {sum: 4+1, answer: 5}, metadata: {kind: even}}
