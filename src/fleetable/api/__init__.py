"""The Python interface that users import from `fleetable`."""
