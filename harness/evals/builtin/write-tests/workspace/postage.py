def postage(grams, express=False):
    """Return the price in cents.

    Up to 100 g costs 150, up to 500 g costs 300, and each further 500 g or part of that adds 120.
    Express doubles the price, but adds at most 500. A weight of 0 or less is a ValueError.
    """
    if grams <= 0:
        raise ValueError("a parcel needs a weight")
    price = 150 if grams <= 100 else 300 + 120 * ((grams - 1) // 500)
    return price + min(price, 500) if express else price
