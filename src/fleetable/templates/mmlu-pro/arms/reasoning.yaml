system: Think step by step, and end with "The answer is (X)", where X is the right option's letter.
