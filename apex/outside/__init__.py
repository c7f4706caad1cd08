"""The one address of a run whose simulators connect from outside."""
