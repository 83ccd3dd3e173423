from shop import prices, shipping

STEPS = {"tax": "calc", "discount": "calc_discount"}


def total(net, grams):
    return prices.calc(net) - prices.calc_discount(net) + shipping.calc(grams)


def explain(step, net):
    return f"calc {step}: {getattr(prices, STEPS[step])(net)}"
