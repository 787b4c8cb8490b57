"""The stages between the planner and the search, shared by every method."""
