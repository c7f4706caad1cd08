"""Turns environments and a policy into chunks of episodes."""
