# A compiler can replace a long expression by a short one only if the two agree on every input.
# A few probes are cheap and let false rules through. Agents reason about the rest, and an exhaustive check has the last word.
#
#   fleetable funnel . --pilot 500     forecast counts and cost
#   fleetable funnel .                 run it; then `fleetable funnel why r0042`
#   fleetable funnel . --next-round    go on, with what the verdicts taught
question: Which rewrite rules for 8-bit integers hold for every input?
model:
  name: local/HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0
  max_tokens: 120
candidates:
  code: stages.py:expressions      # or `path:`, a CSV or JSONL table
  with: {operators: "+ - & | ^"}
  dedupe: expression
planted: planted.jsonl             # true rules: how many of them does the funnel let through?
stages:
  - name: probe
    kind: filter
    code: stages.py:probe
  - name: variety                  # three rules for each short form
    kind: group
    by: shorter
    top: 3
  - name: triage
    kind: filter
    prompt: >-
      This rewrite rule for unsigned 8-bit integers passed a few tests. Keep it if it holds for every x and y.
      Give your reason in one sentence.
    show: "{{ expression }} == {{ shorter }}"
    fields: {reason: {type: string, maxLength: 160}}
    budget: {tokens: 200000}
  - name: best
    kind: rank
    prompt: Prefer the rewrite rule that is more surely true for all unsigned 8-bit x and y. Give your reason in a few words.
    show: "{{ expression }} == {{ shorter }}"
    fields: {reason: {type: string, maxLength: 80}}
    opponents: 2
    top: 6
    budget: {tokens: 200000}
  - name: dossier
    kind: report
    prompt: In two or three sentences, tell a compiler engineer what speaks for or against this rewrite rule for 8-bit integers.
    show: "{{ expression }} == {{ shorter }}"
verify:
  command: python3 verify.py       # in the sandbox, with the candidate on standard input; `verify: people` writes a sheet
  files: [verify.py, expressions.py]
  usd: 0.001                       # what you reckon that one check costs
  audit: 1                         # also verify one of each stage's rejects
