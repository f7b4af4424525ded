"""A swarm of workers builds software on a user's repository."""
