from covey.maths.averages import Metrics


def without_signs(metrics: Metrics) -> Metrics:
    return {name: mean for name, mean in metrics.items() if not name.startswith("sign/")}
