"""The built-in algorithms. Like a user's, they use only the names that `covey.extend` exports."""
