"""Reads what a reply offers as its answer. The scorers and the vote all read through this package.

A false pass is worse than a miss, so a reply that offers several answers, or hedges, has none.
"""
