system: Before you write code, list the edge cases that it must handle.
