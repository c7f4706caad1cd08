"""Lets several learners share each batch. See docs/learners.md."""
