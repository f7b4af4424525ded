note: Code lists the page's controls and takes each action. The model only chooses.
fleet: {kind: harness, file: harnesses/choose.py}
