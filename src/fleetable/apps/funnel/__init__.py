"""In the discovery funnel, cheap and wide exploration feeds ever dearer checks.

`run` runs a funnel from its folder, and `fleet` runs one as an arm of a study. Both start a `campaign`, which takes
candidates from `intake` through the `stages`, keeps the `accounts`, and journals each call through a `recorder`.
`history` stores rounds and verdicts. `verification` is what the verifier sees, and `results` is what the owner sees.
"""
