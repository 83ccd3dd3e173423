def split(cents, weights):
    """Return a list of whole cents, one for each weight. All arguments are integers."""
    return [round(cents * weight / sum(weights)) for weight in weights]
