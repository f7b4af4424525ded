"""Studies with a known result, run under seeded schedules of faults.

`schedules` draws them, `studies` writes them, `services` plays all that they depend on, and `checks` reads them.
"""
