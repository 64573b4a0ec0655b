from covey.maths.averages import Metrics


def without_signs(metrics: Metrics) -> Metrics:
    return metrics
