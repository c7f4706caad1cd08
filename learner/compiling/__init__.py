"""Traces an algorithm's update, has it compiled, and trusts the result once it has matched the eager one."""
