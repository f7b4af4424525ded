system: Solve the problem step by step, and check the result before you give it.
