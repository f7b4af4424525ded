prompts: ["What is {{sum}}?"]
providers:
  - {id: "openai:chat:large", config: {apiBaseUrl: "http://127.0.0.1:8917/v1", apiKeyRequired: false}}
defaultTest:
  assert:
    - {type: contains, value: "is {{answer}}", metric: right}
    - {type: starts-with, value: The sum, metric: form}
tests:
  - {vars: {sum: 4+1, answer: 5}, metadata: {kind: even}}
  - {vars: {sum: 1+1, answer: 2}, metadata: {kind: odd}}
