"""Never paying twice: which recorded work still stands after a study's files were edited.

Work is stored under digests of the row and the arm as they were when it ran, and is never moved. So an edited row or
arm is looked up under the digest that it had before:

- `rows` keeps each version of each row, and tells an item which columns differ from its earlier versions.
- `reads` keeps which cells each trial and scorer read. Work stands as long as those are unchanged.
- `arms` finds the id that an arm had before its price, timeout or retry count changed.
- `released` works out the earlier rows for a journal of fleetable 0.1.0, which kept none.
"""
