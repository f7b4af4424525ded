"""Harbor's tasks as trials: their steps, their verifiers and their own solutions."""
