"""The built-in algorithms. Like anyone's, they import from covey only `covey.extend`."""
