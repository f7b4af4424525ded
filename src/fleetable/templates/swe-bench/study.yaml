# This needs the extra hf, and Docker or Podman. After a run, see predictions.py.
question: Does reproducing the bug first help on SWE-bench Verified?
dataset:
  path: hf://SWE-bench/SWE-bench_Verified
  split: test
  id: instance_id
  input: problem_statement
  limit: 20                # each instance pulls an image of its own; remove this for all 500
vary: [system]
model:
  name: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
  temperature: 0
  max_tokens: 1024
system: Resolve this issue in the repository in the working folder. Don't change its tests.
tools: [bash, read_file, write_file, edit_file]
fleet: swe.py:solve
sandbox:
  image: "docker.io/swebench/sweb.eval.x86_64.{{ instance_id | lower | replace('__', '_1776_') }}:latest"
  setup: git config --global --add safe.directory '*'
  env: {PATH: "/opt/miniconda3/envs/testbed/bin:/usr/local/bin:/usr/bin:/bin"}
  memory_mb: 8192
scorers: [swe.py:resolved]
limits:
  turns: 100
  concurrency: 4
